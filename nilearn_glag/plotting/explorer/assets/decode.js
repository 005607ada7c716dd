// Reading the page's data. encoding.py describes the format of arrays.

const MISSING_MANTISSA = -32768
const POWERS_OF_TEN = Array.from({length: 129}, (_, exponent) => Number(`1e${exponent}`))

async function decodeArray(base64) {
  const text = atob(base64),
    deflated = new Uint8Array(text.length)
  for (let index = 0; index < text.length; index++) deflated[index] = text.charCodeAt(index)
  const stream = new Response(deflated).body.pipeThrough(new DecompressionStream("deflate"))
  const bytes = new Int8Array(await new Response(stream).arrayBuffer()),
    count = bytes.length / 3
  return new Float64Array(count).map((_, index) => {
    const mantissa = (bytes[count + index] << 8) | (bytes[index] & 255),
      exponent = bytes[2 * count + index]
    if (mantissa === MISSING_MANTISSA) return NaN
    return exponent < 0 ? mantissa / POWERS_OF_TEN[-exponent] : mantissa * POWERS_OF_TEN[exponent]
  })
}

const getElement = (id) => document.getElementById(id)
const {regions, measures, palettes} = JSON.parse(getElement("payload").textContent)
for (const {maps, sample} of measures) {
  const columns = maps.flatMap((map) => [map, ...map.statistics, ...map.tests]).concat(sample ?? [])
  await Promise.all(columns.map(async (column) => (column.values = await decodeArray(column.values))))
}
for (const view of regions.brain) {
  for (const name of ["nodes", "outline"]) view[name] = await Promise.all(view[name].map(decodeArray))
}
