// The controls, legend and texts. Users' words reach the page only as text nodes.

const byId = (id) => document.getElementById(id);
const content = JSON.parse(byId("content").textContent);
const ARRAYS = { float32: Float32Array, int16: Int16Array, uint8: Uint8Array };
const MISSING = 255; // of a gene's bytes
const SHADES = 25;
const LOW_TO_HIGH = ["#c9ced6", "#7fb8c9", "#3b7fb8", "#3b3f99", "#2a0a4a"];
const SMALL_TO_LARGE = ["#7f0000", "#e8663c", "#bdbdbd", "#3f8fc5", "#08306b"];
const HOVERED_LABELS = 6;

const number = (value) =>
  Number.isFinite(value) ? value.toLocaleString("en", Math.abs(value) < 100 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 }) : "NA";
const area = (doublings) =>
  Math.abs(doublings) < 0.07 ? "true size" : `${number(+(2 ** Math.abs(doublings)).toFixed(1))}× too ${doublings > 0 ? "large" : "small"}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function unpack({ dtype, data }) {
  const bytes = Uint8Array.from(atob(data), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new ARRAYS[dtype](await new Response(stream).arrayBuffer());
}

async function unpackAll(part) {
  for (const [key, value] of Object.entries(part)) {
    if (value?.dtype) part[key] = await unpack(value);
    else if (value && typeof value === "object") await unpackAll(value);
  }
}

// A colouring has a name, and values of its own or a `field` of the map; with `groups`, its values are their numbers.
await unpackAll([content.maps, content.columns, content.findings]);
const { maps, columns, genes } = content;
const distortions = [
  { name: "Area", field: "area", format: area, reading: "Blue regions are drawn too large and red ones too small, compared with the average cell. A map that is grey all over has true sizes." },
  { name: "Stretch", field: "stretch", format: (ratio) => `${number(ratio)}×`, reading: "Dark cells lie where the map stretches one direction more than the other. At 1×, shapes are true." },
  { name: "Residual", field: "residual", reading: "The residual is how far a cell is from what its place on the map predicts. Dark cells differ from their neighbours in ways that the map cannot show." },
].filter(() => maps.some((map) => map.area));
const findings = (content.findings ?? []).map((finding) => ({
  ...finding,
  groups: ["other", "flagged"],
  colours: [FADED, "#d7301f"],
  ordered: true,
  reading: "The check has flagged the red cells.",
}));
const plain = { name: "Nothing", values: new Uint8Array(content.cells), groups: ["all cells"], colours: ["#5b7fa6"], reading: "" };
const colourings = [...columns, ...distortions, ...findings, plain];
const state = { map: maps[0], colouring: columns.find((column) => column.groups) ?? (maps[0].area ? distortions[0] : plain), selection: null };

async function geneColouring({ name, low, step, values }) {
  return {
    name,
    values: Float32Array.from(await unpack(values), (byte) => (byte === MISSING ? NaN : low + step * byte)),
    reading: `The darker a cell, the higher its expression of ${name}. The highest cells are drawn on top.`,
  };
}

function shade(stops, share) {
  const index = Math.min(Math.floor(share * (stops.length - 1)), stops.length - 2);
  const weight = share * (stops.length - 1) - index;
  const channel = (stop, at) => parseInt(stops[stop].slice(at, at + 2), 16);
  return `rgb(${[1, 3, 5].map((at) => Math.round(channel(index, at) * (1 - weight) + channel(index + 1, at) * weight))})`;
}

// Each cell's colour, and the legend.
function paintOf({ values, field, groups, colours, ordered, format = number }, map) {
  if (groups) return { codes: values, colours, ordered, legend: groupLegend(values, groups, colours) };
  if (field && !map[field]) return { codes: plain.values, colours: plain.colours, legend: ["This map's distortion has not been measured."] };
  values ??= map[field];
  // The top hundredth of the values above the lowest share one colour, so that an outlier does not wash out the rest.
  const sorted = values.filter(Number.isFinite).sort();
  const raised = sorted.filter((value) => value > sorted[0]);
  const centred = field === "area";
  const [low, high] = centred ? [-content.doublings, content.doublings] : [sorted[0], raised[Math.floor(0.99 * raised.length)] ?? sorted[0] + 1];
  const stops = centred ? SMALL_TO_LARGE : LOW_TO_HIGH;
  const code = (value) => (Number.isFinite(value) ? Math.round((SHADES - 1) * Math.max(0, Math.min(1, (value - low) / (high - low)))) : -1);
  const ticks = [low, (low + high) / 2, high].map((value) => element("span", {}, format(value)));
  return {
    codes: Int16Array.from(values, code),
    colours: Array.from({ length: SHADES }, (_, index) => shade(stops, index / (SHADES - 1))),
    ordered: !centred,
    legend: [element("div", { className: "bar", style: `background: linear-gradient(90deg, ${stops})` }), element("div", { className: "ticks" }, ...ticks)],
  };
}

function groupLegend(codes, groups, colours) {
  const counts = new Map();
  for (const code of codes) counts.set(code, (counts.get(code) ?? 0) + 1);
  return [...groups.keys(), -1].filter((code) => counts.has(code)).map((code) => {
    const onclick = () => update({ selection: codes.map((own) => own === code) });
    const dot = element("i", { style: `background: ${colours[code] ?? FADED}` });
    return element("button", { onclick }, dot, groups[code] ?? "NA", element("small", {}, number(counts.get(code))));
  });
}

async function render(from) {
  const { map, colouring, selection } = state;
  const paint = paintOf(colouring, map);
  const showEllipses = byId("ellipses").checked && map.ellipses;
  const reading = [
    map.reading,
    colouring.reading ?? (colouring.groups ? `Colours show ${colouring.name}. Click a name in the legend to select its cells, then switch maps to follow them.` : `The darker a cell, the higher its ${colouring.name}.`),
    showEllipses && "Each ellipse is the same circle in the data. Where one is large the map magnifies, and where it is long the map stretches. Equal circles mean a faithful map.",
  ];
  byId("reading").replaceChildren(...reading.filter(Boolean).map((text) => element("p", {}, text)));
  byId("legend").replaceChildren(...paint.legend);
  byId("colour").value = colourings.indexOf(colouring);
  Object.assign(geneOption, { hidden: colourings.includes(colouring), text: colouring.name });
  if (geneOption.hidden && document.activeElement !== byId("gene")) byId("gene").value = "";
  byId("ellipses").disabled = !map.ellipses;
  byId("tooltip").hidden = true;
  byId("selection").hidden = !selection;
  byId("selected").textContent = selection ? `${number(selection.filter(Boolean).length)} selected` : "";
  maps.forEach((one, index) => byId("maps").children[index].setAttribute("aria-pressed", one === map));
  if (from !== map) await move(paint, selection, from, map);
  await draw(layersOf(paint, selection), (cell) => map.x[cell], (cell) => map.y[cell], map.slot, map.ellipses, showEllipses);
}

// Changes, or promises of them, are drawn one after the other.
let queue = Promise.resolve();
function update(change) {
  document.body.ariaBusy = true;
  const last = (queue = queue
    .then(async () => {
      const from = state.map;
      Object.assign(state, await change);
      await render(from);
    })
    .catch(reportError)
    .then(() => (document.body.ariaBusy = queue !== last)));
  return last;
}

function showTooltip({ points, event }) {
  const cell = points[0].data.customdata[points[0].pointNumber];
  const labels = columns.filter((column) => column.groups).slice(0, HOVERED_LABELS);
  const lines = [...new Set([state.colouring, ...labels, ...distortions])].flatMap(({ name, values, field, groups, format = number }) => {
    const value = (values ?? state.map[field])?.[cell];
    if (value === undefined || values === plain.values) return [];
    return element("div", {}, `${name}: `, element("b", {}, groups ? (groups[value] ?? "NA") : format(value)));
  });
  const [tooltip, box] = [byId("tooltip"), plot.getBoundingClientRect()];
  tooltip.replaceChildren(...lines);
  tooltip.hidden = !lines.length;
  const beside = (at, size, room) => `${Math.max(0, at + 14 + size < room ? at + 14 : at - 14 - size)}px`;
  tooltip.style.left = beside(event.clientX - box.left, tooltip.offsetWidth, box.width);
  tooltip.style.top = beside(event.clientY - box.top, tooltip.offsetHeight, box.height);
}

function selectLassoed(lasso) {
  if (!lasso?.points.length) return;
  const selection = new Uint8Array(content.cells);
  for (const { data, pointNumber } of lasso.points) if (data.customdata) selection[data.customdata[pointNumber]] = 1;
  update({ selection });
}

function searchGene() {
  const typed = byId("gene").value;
  const folded = typed.trim().toLowerCase();
  const gene = genes.find(({ name }) => name === typed) ?? genes.find(({ name }) => name.toLowerCase() === folded);
  byId("no-gene").hidden = genes.some(({ name }) => name.toLowerCase().includes(folded));
  byId("no-gene").textContent = `“${typed}” is not among the ${number(genes.length)} genes in this page.`;
  if (gene) update(geneColouring(gene).then((colouring) => ({ colouring })));
}

function findingCard(finding) {
  const onclick = () => {
    plot.scrollIntoView({ block: "nearest" });
    update({
      map: maps.find(({ slot }) => slot === finding.map) ?? state.map,
      colouring: columns.find(({ name }) => name === finding.column) ?? finding,
      selection: finding.values,
    });
  };
  const heading = element("b", {}, `${finding.severity === "problem" ? "Problem" : "Note"}: ${finding.name}`);
  const card = element("button", { onclick, className: finding.severity }, heading, ` · ${number(finding.count)} cells`, element("small", {}, finding.evidence));
  return finding.fix ? [card, element("details", {}, element("summary", {}, "How to fix it"), element("code", {}, finding.fix))] : card;
}

document.title = byId("title").textContent = content.title;
byId("maps").append(...maps.map((map) => element("button", { onclick: () => update({ map }) }, map.name)));
const option = (colouring) => new Option(colouring.name, colourings.indexOf(colouring));
const geneOption = new Option("", -1);
for (const [label, members] of Object.entries({ Columns: columns, Distortion: distortions, Findings: findings })) {
  if (members.length) byId("colour").append(element("optgroup", { label }, ...members.map(option)));
}
byId("colour").append(option(plain), geneOption);
byId("colour").onchange = ({ target }) => update({ colouring: colourings[target.value] ?? state.colouring });
for (const { name } of genes) byId("genes").append(new Option("", name));
byId("search").hidden = !genes.length;
Object.assign(byId("gene"), { oninput: searchGene, placeholder: genes.length ? `such as ${genes[0].name}` : "" });
byId("ellipses").onchange = () => update({});
byId("clear").onclick = () => update({ selection: null });
byId("checks").hidden = !content.findings;
byId("findings").append(...(findings.length ? findings.flatMap(findingCard) : ["Nothing was found."]));
byId("scope").append(...(content.scope ?? []).map((text) => element("p", {}, text)));
byId("sample").hidden = content.cells === content.allCells;
byId("sample").textContent = `This is a sample of ${number(content.cells)} of the ${number(content.allCells)} cells. It favours rare types, so do not read their abundance off it.`;
const leftOut = content.genesLeftOut ? `; ${number(content.genesLeftOut)} less variable genes were left out` : "";
byId("contents").textContent = `Made with scgeom. This page holds ${number(content.cells)} cells and ${number(genes.length)} genes${leftOut}.`;

const firstColumn = columns.find(({ name }) => name === content.color);
const firstGene = genes.find(({ name }) => name === content.color);
await update({ colouring: firstColumn ?? (firstGene ? await geneColouring(firstGene) : state.colouring) });
plot.on("plotly_hover", showTooltip);
plot.on("plotly_click", showTooltip); // a tap
plot.on("plotly_unhover", () => (byId("tooltip").hidden = true));
plot.on("plotly_selected", selectLassoed);
