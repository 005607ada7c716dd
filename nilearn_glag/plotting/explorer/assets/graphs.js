// The circle and the brain views, which draw regions as nodes and edges as lines.

const MAX_DRAWN_EDGES = 500,
  MAX_WIDE_LINES = 60,
  MAX_NAMED_REGIONS = 90,
  CURVE_STEPS = 14,
  LABEL_RADIUS = 1.16
const BRAIN_BOX = [0, -150, 422, 150]

// Returns the strongest shown edges, then the selected ones, with their style. Later lines cover earlier ones.
function styleEdges() {
  const {map, selection, shown} = state,
    limit = getColorLimit()
  const others = [...shown.slice(0, MAX_DRAWN_EDGES)].filter((edge) => !selection.has(edge)).reverse()
  const crowding = Math.max(1, (others.length / MAX_WIDE_LINES) ** 0.4)
  return [...others, ...[...selection].slice(0, MAX_DRAWN_EDGES)].map((edge) => {
    const weight = Math.max(0, Math.min(1, getStrength(map, edge) / limit || 0)),
      isSelected = selection.has(edge)
    const color = !map.values[edge] ? MUTED : !map.isSigned ? UNSIGNED : map.values[edge] > 0 ? POSITIVE : NEGATIVE
    const alpha = selection.size ? (isSelected ? 1 : 0.2 / crowding) : (0.35 + 0.6 * weight) / crowding
    // Lines wider than a pixel are several times slower to paint.
    const width =
      (isSelected ? selection.size : shown.length) > MAX_WIDE_LINES
        ? 0.7 + 0.3 * weight
        : isSelected
          ? 2.5
          : 0.7 + weight
    return {edge, line_color: color, line_alpha: alpha, line_width: width}
  })
}

function measureDistanceToLine({xs, ys}, x, y) {
  let minimum = Infinity
  for (let index = 1; index < xs.length; index++) {
    const dx = xs[index] - xs[index - 1],
      dy = ys[index] - ys[index - 1],
      px = x - xs[index],
      py = y - ys[index]
    const along = Math.max(-1, Math.min(0, (px * dx + py * dy) / (dx * dx + dy * dy) || 0))
    minimum = Math.min(minimum, Math.hypot(px - along * dx, py - along * dy))
  }
  return minimum
}

// Returns a panel of `nodes` {region, x, y}. `traceEdge` gives an edge's lines {xs, ys}, and `fit` the pixels per unit.
function createGraph(plot, nodes, traceEdge, fit, getNodeSize) {
  const setLines = addLayer(plot, "multi_line", ["xs", "ys", "line_color", "line_alpha", "line_width"])
  const setNodes = addLayer(plot, "scatter", ["x", "y", "size", "fill_color", "line_color"], {line_width: 0.7})
  let lines = [],
    scale = 1
  return {
    plot,
    resize: (size) => (scale = fit(size)),
    draw() {
      const styles = styleEdges(),
        degrees = new Uint32Array(regionCount)
      for (const {edge} of styles.filter(({edge}) => !state.selection.size || state.selection.has(edge))) {
        degrees[sources[edge]]++
        degrees[targets[edge]]++
      }
      setLines((lines = styles.flatMap((style) => traceEdge(style.edge).map((line) => ({...style, ...line})))))
      setNodes(
        nodes.map((node) => {
          const degree = degrees[node.region],
            isSelected = degree && state.selection.size
          const line_color = isSelected ? INK : degree ? "#1d253060" : null
          return {
            ...node,
            size: isSelected ? 8 : getNodeSize(degree),
            fill_color: regions.colors[node.region],
            line_color,
          }
        }),
      )
    },
    pick({x, y}) {
      const node = findNearest(nodes, (node) => 1.5 * scale * Math.hypot(node.x - x, node.y - y))
      const line = findNearest(lines, (line) => scale * measureDistanceToLine(line, x, y))
      // A region without drawn edges does not hide a line that passes over it.
      const isConnected = node && lines.some(({edge}) => sources[edge] === node.region || targets[edge] === node.region)
      return line && !isConnected ? {edge: line.edge} : node && {region: node.region}
    },
  }
}

// Returns horizontal labels around the circle, moved apart until they are `spacing` from each other.
function spreadLabels(labels, spacing) {
  return [1, -1].flatMap((side) => {
    const own = labels.filter(({x}) => side * x > 0).sort((first, second) => first.y - second.y)
    const heights = spreadPositions(
      own.map(({y}) => y),
      spacing,
    )
    return own.map(({text, x}, index) => {
      const y = heights[index],
        rim = Math.sqrt(Math.max(0, LABEL_RADIUS ** 2 - y ** 2))
      return {text, x: side * Math.max(side * x, rim), y, angle: 0, text_align: side > 0 ? "left" : "right"}
    })
  })
}

function createCircle() {
  const {angles, arcs, is_mirrored: isMirrored} = regions.circle,
    {networks} = regions,
    plot = createPlot()
  const toPoint = (angle, radius) => ({x: radius * Math.cos(angle), y: radius * Math.sin(angle)})
  const nodes = angles.map((angle, region) => ({region, ...toPoint(angle, 1)}))
  const step = Math.ceil(regionCount / MAX_NAMED_REGIONS)
  const texts = (networks ?? shortNames).map((text) => truncate(text, networks ? MAX_LABEL_LENGTH : 15))
  const fontSize = !networks || arcs.length > 24 ? 9 : 10,
    setLabels = addLabels(plot, fontSize)
  const margin = 0.52 * fontSize * Math.max(...texts.map((text) => text.length))
  addLayer(plot, "annular_wedge", ["start_angle", "end_angle", "fill_color"], {
    x: 0,
    y: 0,
    inner_radius: 1.03,
    outer_radius: 1.09,
    line_color: null,
  })(
    (networks ? arcs : []).map(({network, start, stop}) => ({
      start_angle: start,
      end_angle: stop,
      fill_color: regions.colors[networks.indexOf(network)],
    })),
  )

  function fit(size) {
    const scale = fitBox(plot, size, [-1.12, -1.12, 1.12, 1.12], [margin, networks ? 16 : margin])
    const labels = networks
      ? spreadLabels(
          arcs.map(({network, start, stop}) => ({
            ...toPoint((start + stop) / 2, LABEL_RADIUS),
            text: truncate(network),
          })),
          (fontSize + 1) / scale,
        )
      : regions.order
          .filter((_, position) => position % step === 0)
          .map((region) => {
            const angle = angles[region],
              isLeft = nodes[region].x < 0
            return {
              ...toPoint(angle, 1.05),
              text: texts[region],
              angle: angle + (isLeft ? Math.PI : 0),
              text_align: isLeft ? "right" : "left",
            }
          })
    const corner = {y: plot.y_range.end - 14 / scale, angle: 0, text_align: "center"},
      x = plot.x_range.end - 20 / scale
    setLabels([
      ...labels,
      ...(isMirrored
        ? [
            {...corner, x: -x, text: "L"},
            {...corner, x, text: "R"},
          ]
        : []),
    ])
    return scale
  }

  // A quadratic curve, which stays near the rim if its ends are close.
  function traceEdge(edge) {
    const start = nodes[sources[edge]],
      end = nodes[targets[edge]]
    const pull = 0.4 * (1 - Math.hypot(start.x - end.x, start.y - end.y) / 2)
    const trace = (axis) =>
      Array.from({length: CURVE_STEPS + 1}, (_, index) => {
        const t = index / CURVE_STEPS
        return (1 - t) ** 2 * start[axis] + 2 * t * (1 - t) * pull * (start[axis] + end[axis]) + t ** 2 * end[axis]
      })
    return [{xs: trace("x"), ys: trace("y")}]
  }
  return createGraph(plot, nodes, traceEdge, fit, () => Math.max(2, Math.min(6, 500 / regionCount)))
}

function createBrain() {
  const plot = createPlot(),
    views = regions.brain.map(({nodes}) => nodes)
  addLayer(plot, "multi_line", ["xs", "ys"], {line_color: "#b9c0ca", line_width: 0.7})(
    regions.brain.map(({outline: [xs, ys]}) => ({xs, ys})),
  )
  const letters = [
    [18, 135, "L"],
    [206, 135, "R"],
    [245, 135, "L"],
    [405, -17, "R"],
  ]
  addLabels(plot, 11)(letters.map(([x, y, text]) => ({x, y, text, angle: 0, text_align: "center"})))
  const nodes = views
    .flatMap(([xs, ys]) => regions.ids.map((_, region) => ({region, x: xs[region], y: ys[region]})))
    .filter(({x}) => !Number.isNaN(x))
  const traceEdge = (edge) =>
    views
      .map(([xs, ys]) => ({xs: [xs[sources[edge]], xs[targets[edge]]], ys: [ys[sources[edge]], ys[targets[edge]]]}))
      .filter(({xs}) => !xs.some(Number.isNaN))
  const box = nodes.reduce(
    ([left, bottom, right, top], {x, y}) => [
      Math.min(left, x),
      Math.min(bottom, y),
      Math.max(right, x),
      Math.max(top, y),
    ],
    BRAIN_BOX,
  )
  const getNodeSize = (degree) => Math.min(10, 2 + 1.8 * Math.sqrt(degree))
  return createGraph(plot, nodes, traceEdge, (size) => fitBox(plot, size, box, [2, 2]), getNodeSize)
}
