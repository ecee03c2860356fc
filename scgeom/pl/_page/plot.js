// Draws dots and ellipses with plotly. It gets numbers and colours only, since plotly reads text as markup.

const plot = document.getElementById("plot");
const FADED = "#e2e4e7";
const MOVING_CELLS = 15000; // more would make the movement between maps jerky
const MOVE_MS = 1100;
const MIXED_TRACES = 48;
const CONFIG = {
  responsive: true,
  scrollZoom: true,
  displaylogo: false,
  displayModeBar: true,
  showTips: false,
  modeBarButtons: [["pan2d", "lasso2d", "zoomIn2d", "zoomOut2d", "autoScale2d", "toImage"]],
};

// Sorts the cells into layers of one colour each, which plotly draws much faster than a colour for each cell.
// Cells with the code -1 or outside the selection are faded, and lie lowest. Unless `ordered` puts high codes on top,
// each colour is dealt among several layers, so that no group hides another.
function layersOf({ codes, colours, ordered }, selection, stride = 1) {
  const rounds = ordered ? 1 : Math.ceil(MIXED_TRACES / Math.max(colours.length, 6));
  const layers = [FADED, ...Array(rounds).fill(colours).flat()].map((colour) => ({ colour, cells: [] }));
  for (let cell = 0, turn = 0; cell < codes.length; cell += stride, turn++) {
    const faded = codes[cell] < 0 || (selection && !selection[cell]);
    layers[faded ? 0 : 1 + (turn % rounds) * colours.length + codes[cell]].cells.push(cell);
  }
  return layers.filter((layer) => layer.cells.length);
}

// `x` and `y` give a cell's place. The zoom is kept for as long as `view` stays the same.
function draw(layers, x, y, view, ellipses, showEllipses) {
  const count = layers.reduce((sum, layer) => sum + layer.cells.length, 0);
  const size = Math.max(2, Math.min(9, (0.7 * Math.min(plot.clientWidth, plot.clientHeight)) / Math.sqrt(count)));
  const traces = layers.map(({ colour, cells }) => ({
    type: "scattergl",
    mode: "markers",
    x: Float32Array.from(cells, x),
    y: Float32Array.from(cells, y),
    customdata: Int32Array.from(cells),
    marker: { color: colour, size },
    hoverinfo: "none",
  }));
  if (ellipses) {
    // Hidden ellipses are only transparent, so that they count for the axes' range and the map does not jump.
    const ink = (alpha) => `rgba(28, 33, 40, ${showEllipses ? alpha : 0})`;
    const style = { fill: "toself", fillcolor: ink(0.22), line: { color: ink(0.9), width: 1.2 } };
    traces.push({ type: "scattergl", mode: "lines", hoverinfo: "skip", ...ellipses, ...style });
  }
  const layout = {
    margin: { l: 8, r: 8, t: 30, b: 8 },
    xaxis: { visible: false },
    yaxis: { visible: false, scaleanchor: "x" },
    showlegend: false,
    hovermode: "closest",
    dragmode: plot.layout?.dragmode ?? "pan",
    uirevision: view,
    selectionrevision: performance.now(), // page.js keeps the selection
  };
  return Plotly.react(plot, traces, layout, CONFIG);
}

async function move(paint, selection, from, to) {
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  const layers = layersOf(paint, selection, Math.ceil(paint.codes.length / MOVING_CELLS));
  const start = performance.now();
  for (let time = 0.05; time < 1; time = (performance.now() - start) / MOVE_MS) {
    const share = time * time * (3 - 2 * time);
    const between = (axis) => (cell) => from[axis][cell] + share * (to[axis][cell] - from[axis][cell]);
    await draw(layers, between("x"), between("y"), "moving");
    await new Promise(requestAnimationFrame);
  }
}
