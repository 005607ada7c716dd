// One edge's value in each subject or, without subjects, in each session or condition.

const GROUP_COLORS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"]
const JITTER_WIDTH = 0.5,
  GOLDEN_RATIO = 0.618034

// Returns the points {subject, predictor, y} of an edge, from the current measure or else the first that has any.
function collectValues(edge) {
  const measure = [state.measure, ...measures].find((each) => each.sample || getConditions(each).length)
  if (!measure || edge === undefined) return {points: [], note: ""}
  const {sample, name} = measure
  if (!sample) {
    return {
      measure,
      note: name,
      points: getConditions(measure).map(({name, values}) => ({predictor: name, y: values[edge]})),
    }
  }
  const index = sample.edges.indexOf(edge),
    count = sample.subjects.length
  if (index < 0) {
    const note = `This page holds the subjects' values of only the ${formatCount(sample.edges.length)} leading edges.`
    return {points: [], note}
  }
  const points = sample.subjects.map((subject, row) => ({
    subject,
    predictor: sample.predictor[row],
    y: sample.values[index * count + row],
  }))
  const note = `${name} ${measure.sampleLabel}`
  return {measure, points: points.filter(({y}) => !Number.isNaN(y)), note}
}

function padRange(values) {
  const low = Math.min(...values),
    high = Math.max(...values),
    margin = 0.1 * (high - low) || 0.1
  return {start: low - margin, end: high + margin}
}

function createValuePlot() {
  const plot = createPlot({x_axis_type: "linear", y_axis_type: "linear", min_border: 6}),
    [axis] = plot.below
  plot.left[0].ticker.desired_num_ticks = 4
  plot.add_layout(new Bokeh.Span({location: 0, dimension: "width", line_color: "#c5ccd6", level: "underlay"}))
  const setLinks = addLayer(plot, "multi_line", ["xs", "ys"], {line_color: MUTED, line_alpha: 0.3})
  const setPoints = addLayer(plot, "scatter", ["x", "y", "size", "fill_color"], {fill_alpha: 0.65, line_color: null})
  const setMeans = addLayer(plot, "segment", ["x0", "x1", "y0", "y1"], {line_color: INK, line_width: 2})
  const panel = {
    plot,
    points: [],
    resize: ([width, height]) => plot.setv({width, height}),
    draw() {
      const edge = getFocusedEdge(),
        {measure, points, note} = collectValues(edge)
      const isContinuous = typeof points[0]?.predictor === "number",
        hasSubjects = Boolean(measure?.sample)
      const groups = isContinuous ? [] : [...Map.groupBy(points, ({predictor}) => predictor)]
      const links = hasSubjects
        ? [...Map.groupBy(points, ({subject}) => subject).values()].filter((own) => own.length > 1)
        : [points]
      const size = Math.max(4, Math.min(10, 50 / Math.sqrt(points.length)))
      for (const point of points) Object.assign(point, {x: point.predictor, size, fill_color: GROUP_COLORS[0]})
      groups.forEach(([, members], index) =>
        members.forEach((point, row) => {
          point.x = index + (links.length ? 0 : JITTER_WIDTH * (((row * GOLDEN_RATIO + 0.5) % 1) - 0.5))
          point.fill_color = GROUP_COLORS[index % GROUP_COLORS.length]
        }),
      )
      setPoints((panel.points = points))
      setLinks(links.map((own) => ({xs: own.map(({x}) => x), ys: own.map(({y}) => y)})))
      setMeans(
        (hasSubjects ? groups : []).map(([, members], index) => {
          const mean = members.reduce((sum, {y}) => sum + y, 0) / members.length
          return {x0: index - 0.32, x1: index + 0.32, y0: mean, y1: mean}
        }),
      )
      const getLabel = (name, members) => truncate(name) + (hasSubjects ? ` (n = ${members.length})` : "")
      if (points.length)
        setTicks(axis, isContinuous ? null : groups.map(([name, members], index) => [index, getLabel(name, members)]))
      plot.x_range.setv(isContinuous ? padRange(points.map(({x}) => x)) : {start: -0.6, end: groups.length - 0.4})
      plot.y_range.setv(padRange([0, ...points.map(({y}) => y || 0)]))
      getElement("values").style.visibility = points.length ? "" : "hidden"
      getElement("edge-name").textContent = getElement("edge-name").title =
        edge === undefined ? "No edge is shown" : formatEdge(edge)
      getElement("edge-note").textContent = note
    },
    pick({sx, sy}) {
      const {x_scale: xScale, y_scale: yScale} = panel.view.frame
      const point = findNearest(panel.points, ({x, y}) => Math.hypot(xScale.compute(x) - sx, yScale.compute(y) - sy))
      return point && {text: `${point.subject ?? point.predictor}: ${formatNumber(point.y)}`}
    },
  }
  return panel
}
