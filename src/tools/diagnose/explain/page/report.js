"use strict";
// Text from the report only ever enters the page as text nodes and attribute values.
const report = JSON.parse(document.getElementById("data").textContent);
// Steps are judged by the work that their operators need, which older reports do not give.
const steps = report.steps.map((step, index) => ({
  ...step, number: index + 1, flops: step.needed_flops ?? step.flops, bytes: step.needed_bytes ?? step.bytes,
}));
const find = (selector) => document.querySelector(selector);

function add(parent, tag, attributes = {}, text = "") {
  const child = document.createElementNS(parent.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) child.setAttribute(name, value);
  child.textContent = text;
  return parent.appendChild(child);
}

function scaled(value, units) {
  let step = 0;
  for (; value >= 999.5 && step + 1 < units.length; ++step) value /= 1000;
  return `${value.toFixed(value === 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2)} ${units[step]}`;
}
const duration = (seconds) => scaled(seconds * 1e6, ["us", "ms", "s"]);
const amount = (value, unit) => scaled(value, ["", "k", "M", "G", "T", "P"].map((prefix) => prefix + unit));
const percent = (share, decimals = 0) => `${(100 * share).toFixed(decimals)}%`;
const perSecond = (step, value) => (step.seconds > 0 ? value / step.seconds : 0);

function addTerms(list, terms) {
  for (const [name, text] of Object.entries(terms)) {
    add(list, "dt", {}, name);
    add(list, "dd", {}, text);
  }
}

function showOpening() {
  const name = report.model.split(/[\\/]/).pop();
  document.title = `${name} - keelrt explain`;
  find("#origin").textContent = `keelrt explain ${report.version}`;
  find("#model").textContent = name;
  find("#run-time").textContent = duration(report.run_seconds);
  find("#summary").textContent = `${report.summary.slice(0, -1).join(" ")} `;
  add(find("#summary"), "strong", { class: report.healthy ? "good" : "bad" }, report.summary.at(-1));
  for (const finding of report.findings) {
    const isNote = finding.severity === "note";
    const card = add(find("#findings"), "article", { class: finding.severity });
    const cost = finding.lost_share > 0 && !isNote
      ? `${duration(finding.lost_share * report.run_seconds)} a run (${percent(finding.lost_share)}), ` : "";
    add(add(card, "h3", {}, finding.title), "span", { class: "cost" }, (isNote ? "note, " : cost) + finding.cause);
    addTerms(add(card, "dl"), { Evidence: finding.evidence, [isNote ? "Advice" : "Fix"]: finding.fix });
  }
}

function showBreakdown() {
  for (const part of report.breakdown) {
    const share = part.seconds / report.run_seconds;
    add(find("#bar"), "div", { "data-part": part.name, title: part.label }).style.flexGrow = 1000 * share;
    const row = add(find("#breakdown"), "tr");
    add(row, "td", { class: "keyed", "data-part": part.name }, part.label);
    add(row, "td", { class: "number" }, duration(part.seconds));
    add(row, "td", { class: "number" }, percent(share));
  }
  addTerms(find("#facts"), report.facts);
}

// A logarithmic axis over whole decades that hold the values.
function axis(values, from, to) {
  const logs = values.map(Math.log10).filter(Number.isFinite);
  const low = Math.floor(logs.reduce((a, b) => Math.min(a, b)));
  const high = logs.reduce((a, b) => Math.max(a, b)) + 0.35;
  const place = (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low);
  const ticks = Array.from({ length: Math.floor(high - low) + 1 }, (_, index) => 10 ** (low + index));
  return { place, ticks, least: 10 ** low, most: 10 ** high };
}

function roofs() {
  const limits = report.ceilings;
  const named = [
    ["fp32", limits.float32_flops_per_second],
    ["tf32", limits.tf32_flops_per_second],
    ["fp16", limits.half_flops_per_second > 1.2 * limits.float32_flops_per_second ? limits.half_flops_per_second : 0],
    ["int8, nominal", steps.find((step) => step.operands === "i8")?.ceiling ?? 0],
  ];
  return named.filter(([, rate]) => rate > 0);
}

function showRoofline() {
  const [left, right, top, bottom] = [62, 552, 8, 362];
  const plot = find("#roofline");
  const bandwidth = report.ceilings.bytes_per_second;
  const rates = roofs().map(([, rate]) => rate);
  const points = steps.filter((step) => step.flops > 0 && step.bytes > 0 && step.seconds > 0);
  // Steps that take next to no time would stretch the axes, so they are drawn at the edge.
  const weighty = points.filter((step) => step.seconds >= 0.2 * (report.step_sum_seconds / steps.length));
  const ridges = rates.map((rate) => rate / bandwidth);
  const x = axis([...weighty.map((step) => step.flops / step.bytes), ...ridges, ridges[0] / 4, 2 * ridges.at(-1)], left, right);
  const y = axis([...weighty.map((step) => step.flops / step.seconds), ...rates, rates[0] / 10], bottom, top);

  for (const tick of x.ticks) {
    add(plot, "line", { class: "grid", x1: x.place(tick), x2: x.place(tick), y1: top, y2: bottom });
    add(plot, "text", { x: x.place(tick), y: bottom + 15, "text-anchor": "middle" }, Number(tick.toPrecision(1)));
  }
  for (const tick of y.ticks) {
    add(plot, "line", { class: "grid", x1: left, x2: right, y1: y.place(tick), y2: y.place(tick) });
    add(plot, "text", { x: left - 6, y: y.place(tick) + 4, "text-anchor": "end" }, amount(tick, "").replace(/\.0+/, ""));
  }
  add(plot, "text", { x: (left + right) / 2, y: bottom + 33, "text-anchor": "middle" }, "FLOP for each byte moved");
  add(plot, "text", { transform: `translate(12 ${(top + bottom) / 2}) rotate(-90)`, "text-anchor": "middle" }, "FLOP/s");

  const at = (intensity, rate) => [x.place(intensity), y.place(rate)];
  const onSlope = (intensity) => at(intensity, intensity * bandwidth);
  const foot = onSlope(Math.max(x.least, y.least / bandwidth));
  const ridge = onSlope(Math.max(...ridges));
  add(plot, "polyline", { class: "roof", points: [foot, ridge].join(" ") });
  const angle = (Math.atan2(ridge[1] - foot[1], ridge[0] - foot[0]) * 180) / Math.PI;
  add(plot, "text", { class: "name", x: 24, y: -7, transform: `translate(${foot}) rotate(${angle})` },
    `memory ${amount(bandwidth, "B/s")}`);
  for (const [name, rate] of roofs()) {
    const isUsed = steps.some((step) => step.bound === "arithmetic" && step.ceiling === rate) || rate === Math.max(...rates);
    add(plot, "polyline", { class: isUsed ? "roof" : "roof unused", points: [onSlope(rate / bandwidth), at(x.most, rate)].join(" ") });
    add(plot, "text", { class: "name", x: right - 2, y: y.place(rate) - 6, "text-anchor": "end" }, `${name} ${amount(rate, "FLOP/s")}`);
  }

  const within = (value, scale) => scale.place(Math.min(Math.max(value, scale.least), scale.most));
  for (const step of points.sort((a, b) => b.seconds - a.seconds)) {
    const circle = add(plot, "circle", {
      "data-part": step.bound,
      cx: within(step.flops / step.bytes, x),
      cy: within(step.flops / step.seconds, y),
      r: Math.min(Math.max(45 * Math.sqrt(step.seconds / report.step_sum_seconds), 2), 22),
    });
    add(circle, "title", {}, `${step.number}. ${step.kernel}, ${duration(step.seconds)}\n${step.nodes}`);
    circle.addEventListener("click", () => light(step).scrollIntoView({ block: "center" }));
  }
}

function light(step) {
  for (const row of document.querySelectorAll("tr.lit")) row.classList.remove("lit");
  step.row.classList.add("lit");
  return step.row;
}

const unlessZero = (format) => (value) => (value > 0 ? format(value) : "");
const columns = [
  { title: "#", value: (step) => step.number, rises: true },
  { title: "Time", value: (step) => step.seconds, format: duration },
  { title: "Share", value: (step) => step.seconds / report.run_seconds, format: (share) => percent(share, 1) },
  { title: "Arithmetic", value: (step) => step.flops, format: unlessZero((flops) => amount(flops, "FLOP")) },
  { title: "Moved", value: (step) => step.bytes, format: unlessZero((bytes) => amount(bytes, "B")) },
  { title: "Of roofline", value: (step) => perSecond(step, step.roofline_seconds), format: unlessZero(percent) },
  { title: "Bound by", value: (step) => step.bound, style: "keyed", rises: true },
  { title: "Kernel", value: (step) => step.kernel + (step.calls > 1 ? ` (${step.calls} times)` : ""), style: "kernel", rises: true },
  { title: "ONNX nodes", value: (step) => step.nodes, style: "nodes", rises: true },
];

// A second click on a heading reverses the order.
function sortBy(column) {
  const order = column.heading.getAttribute("aria-sort");
  const rises = order === null ? Boolean(column.rises) : order === "descending";
  for (const other of columns) other.heading.removeAttribute("aria-sort");
  column.heading.setAttribute("aria-sort", rises ? "ascending" : "descending");
  const compare = (a, b) => (typeof a === "string" ? a.localeCompare(b) : a - b);
  const sorted = [...steps].sort((a, b) => (rises ? 1 : -1) * compare(column.value(a), column.value(b)));
  for (const step of sorted) find("#steps tbody").appendChild(step.row);
}

function showSteps() {
  for (const column of columns) {
    column.heading = add(find("#steps thead tr"), "th", { class: column.style ? "" : "number", scope: "col" });
    add(column.heading, "button", { type: "button" }, column.title).addEventListener("click", () => sortBy(column));
  }
  for (const step of steps) {
    step.row = add(find("#steps tbody"), "tr", { "data-part": step.bound });
    step.row.addEventListener("click", () => light(step));
    for (const { value, format = String, style = "number" } of columns) add(step.row, "td", { class: style }, format(value(step)));
    step.row.lastChild.title = step.nodes;
  }
  sortBy(columns[1]);
}

showOpening();
showBreakdown();
showRoofline();
showSteps();
