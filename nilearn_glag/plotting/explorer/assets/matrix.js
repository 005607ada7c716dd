// The matrix: every edge below the diagonal, and the shown ones above it. Cell (row, column) is at (column, -row).

const WHITE = 0xffffffff,
  MISSING_GRAY = 0xffd0d0d0,
  MAX_MATRIX_TICKS = 22,
  MAX_MARKED_CELLS = 500
const toPixel = (hex) => 0xff000000 | parseInt(hex.slice(5, 7) + hex.slice(3, 5) + hex.slice(1, 3), 16)

function createMatrix() {
  const size = regionCount,
    {order, networks} = regions,
    positions = []
  order.forEach((region, position) => (positions[region] = position))
  const [zoom, box] = [
    new Bokeh.WheelZoomTool({zoom_on_axis: false, maintain_focus: false}),
    new Bokeh.BoxSelectTool({renderers: []}),
  ]
  const plot = createPlot({tools: [zoom, box], y_axis_type: "linear", min_border: 4})
  plot.toolbar.setv({active_scroll: zoom, active_drag: box})
  const strip = networks ? 0.025 * size : 0
  const resetZoom = () => {
    plot.x_range.setv({start: -strip, end: size, bounds: [-strip, size]})
    plot.y_range.setv({start: -size - strip, end: 0, bounds: [-size - strip, 0]})
  }
  resetZoom()
  const setImage = addLayer(plot, "image_rgba", ["image"], {x: 0, y: -size, dw: size, dh: size})
  const starts = order.flatMap((region, position) =>
    networks?.[region] !== networks?.[order[position - 1]] ? position : [],
  )
  const blocks = starts.map((start, index) => ({start, stop: starts[index + 1] ?? size, region: order[start]}))
  addLayer(plot, "segment", ["x0", "y0", "x1", "y1"], {line_color: INK, line_alpha: 0.22})([
    {x0: 0, y0: 0, x1: size, y1: -size},
    ...[0, ...starts.slice(1), size].flatMap((at) => [
      {x0: at, x1: at, y0: 0, y1: -size},
      {x0: 0, x1: size, y0: -at, y1: -at},
    ]),
  ])
  addLayer(plot, "quad", ["left", "right", "top", "bottom", "fill_color"], {line_color: null})(
    blocks.flatMap(({start, stop, region}) => [
      {left: -strip, right: -strip / 4, top: -start, bottom: -stop, fill_color: regions.colors[region]},
      {left: start, right: stop, top: -size - strip / 4, bottom: -size - strip, fill_color: regions.colors[region]},
    ]),
  )
  // A cell of a large matrix is smaller than a pixel, so a few shown edges are also drawn as squares.
  const setSquares = addLayer(plot, "scatter", ["x", "y", "fill_color"], {marker: "square", size: 3, line_color: null})
  const setMarks = addLayer(plot, "scatter", ["x", "y"], {size: 9, fill_color: null, line_color: INK, line_width: 1.2})
  const step = Math.ceil(size / MAX_MATRIX_TICKS)
  const ticks = networks
    ? blocks.map(({start, stop, region}) => [-(start + stop) / 2, truncate(networks[region])])
    : order.flatMap((region, position) => (position % step ? [] : [[-position - 0.5, truncate(shortNames[region])]]))
  const fontSize = ticks.length > 14 ? 9 : 10
  ticks.reverse()
  plot.left[0].setv({
    axis_line_color: null,
    major_tick_out: networks ? 0 : 3,
    major_label_text_font_size: `${fontSize}px`,
  })

  const getCell = (edge) => [positions[sources[edge]], positions[targets[edge]]].sort((first, second) => first - second)
  const getCenter = ([row, column]) => ({x: column + 0.5, y: -row - 0.5})
  plot.on_event("doubletap", {execute: resetZoom})
  plot.on_event("selectiongeometry", {
    execute: ({geometry: {x0, x1, y0, y1}, final}) => {
      const isInside = ({x, y}) => (x - x0) * (x - x1) <= 0 && (y - y0) * (y - y1) <= 0
      const isBoxed = (cell) => isInside(getCenter(cell)) || isInside(getCenter(cell.toReversed()))
      if (final)
        selectEdges(
          keepEdges(state.shown, (edge) => isBoxed(getCell(edge))),
          pointer.shiftKey,
        )
    },
  })

  let drawnEdges, drawnMap, levels, background
  const getPixelIndex = (row, column) => (size - 1 - row) * size + column
  function drawCells() {
    const {map, shown} = state,
      {values, isSigned} = map,
      high = getColorLimit(),
      low = isSigned ? -high : 0
    const palette = isSigned ? palettes.diverging : palettes.sequential,
      colors = palette.map(toPixel)
    if (drawnMap !== map) {
      ;[levels, background] = [new Uint8Array(edgeCount), new Uint32Array(size * size).fill(WHITE)]
      for (let edge = 0; edge < edgeCount; edge++) {
        const first = positions[sources[edge]],
          second = positions[targets[edge]],
          value = values[edge]
        levels[edge] = Math.round((palette.length - 1) * Math.max(0, Math.min(1, (value - low) / (high - low))))
        const color = Number.isNaN(value) ? MISSING_GRAY : value ? colors[levels[edge]] : WHITE
        background[getPixelIndex(Math.max(first, second), Math.min(first, second))] = color
      }
      getElement("gradient").style.background = `linear-gradient(to right, ${palette})`
      getElement("low").textContent = `≤ ${formatNumber(low)}`
      getElement("high").textContent = `≥ ${formatNumber(high)}`
    }
    const pixels = background.slice()
    for (const edge of shown) {
      const first = positions[sources[edge]],
        second = positions[targets[edge]]
      pixels[getPixelIndex(Math.min(first, second), Math.max(first, second))] = colors[levels[edge]]
    }
    setImage([
      {image: Bokeh.require("core/util/ndarray").ndarray(pixels.buffer, {dtype: "uint32", shape: [size, size]})},
    ])
    const enlarged = 3 * size > plot.frame_width && shown.length <= MAX_MARKED_CELLS ? [...shown] : []
    setSquares(enlarged.map((edge) => ({...getCenter(getCell(edge)), fill_color: palette[levels[edge]]})))
    drawnEdges = shown
    drawnMap = map
  }

  return {
    plot,
    resize([width, height]) {
      const labelWidth = 12 + 0.55 * fontSize * Math.max(...ticks.map(([, text]) => text.length))
      const side = Math.floor(Math.max(40, Math.min(width - labelWidth, height - 8)))
      const heights = spreadPositions(
        ticks.map(([y]) => y),
        ((fontSize + 1) * size) / side,
        -size - strip / 2,
      )
      setTicks(
        plot.left[0],
        ticks.map(([, text], index) => [heights[index], text]),
      )
      plot.setv({
        frame_width: side,
        frame_height: side,
        min_border_left: Math.floor((width - side + labelWidth) / 2) - 4,
      })
    },
    draw() {
      if (drawnEdges !== state.shown) drawCells()
      setMarks([...state.selection].slice(0, MAX_MARKED_CELLS).map((edge) => getCenter(getCell(edge))))
    },
    pick({x, y}) {
      const [row, column] = [order[Math.floor(-y)], order[Math.floor(x)]]
      if (row === undefined || column === undefined || row === column)
        return (row ?? column) >= 0 ? {region: row ?? column} : undefined
      const scale = plot.frame_width / (plot.x_range.end - plot.x_range.start),
        edge = getEdge(row, column)
      const getDistance = (shown) => {
        const center = getCenter(getCell(shown))
        return 2 * scale * Math.hypot(center.x - x, center.y - y)
      }
      return {
        edge:
          (x > -y && scale < 3 ? findNearest(state.shown.slice(0, MAX_MARKED_CELLS), getDistance) : undefined) ?? edge,
      }
    },
  }
}
