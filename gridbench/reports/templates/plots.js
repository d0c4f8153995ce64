// Draws a report's plots from the data in the page, at the size of the screen or the paper, and lets them zoom.
"use strict";
const SVG = "http://www.w3.org/2000/svg";
const LINES = { clean: "#1f6fb5", attacked: "#d1442f", lead: "#3b4654" };
const TONES = { event: "#e3b23c", right: "#1a8a5a", wrong: "#d1442f", absent: "#78828f", attack: "#f0a79c", suspect: "#7b52ab", plant: "#12a3b4", action: "#18212c" };
const LEFT = 62, RIGHT = 12, TITLE = 17, LANE = 17, PLOT = 74, GAP = 7, AXIS = 38, LETTER = 6.6, PRINTED = 660;
const PRINTED_BESIDE_A_GRID = 470;
const TALLEST_PRINTED = 740; // of one drawing, so that it fits on a page under its heading
const NARROWEST = { action: 4, plant: 4 }; // in pixels, since these are often only instants
const CLOCK_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const figures = [];
let isPrinting = false;

function add(parent, tag, attributes = {}, text = "") {
  const element = parent.appendChild(document.createElementNS(SVG, tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return element;
}

const floats = (text) => new Float32Array(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

function ticks(low, high, step, shift = 0) {
  const first = Math.ceil((low + shift) / step), last = Math.floor((high + shift) / step);
  return Array.from({ length: Math.min(last - first + 1, 50) }, (_, index) => (first + index) * step - shift);
}

function digits(value, step) {
  if (Math.abs(value) >= 1e6 || step < 1e-5) return value ? value.toPrecision(3) : "0";
  return value.toFixed(Math.max(0, -Math.floor(Math.log10(step))));
}

// For each column of pixels, the lowest and the highest value, so that nothing brief is lost. Null is a gap.
function columns(line, from, to, width) {
  line.lows ??= floats(line.low);
  line.highs ??= line.high ? floats(line.high) : line.lows;
  const first = Math.max(0, Math.floor((from - line.start) / line.step));
  const last = Math.min(line.lows.length - 1, Math.ceil((to - line.start) / line.step));
  const each = Math.max(1, Math.floor((last - first) / width)), points = [];
  for (let index = first; index <= last; index += each) {
    let low = Infinity, high = -Infinity;
    for (let at = index; at < Math.min(index + each, last + 1); at++) {
      if (line.lows[at] < low) low = line.lows[at];
      if (line.highs[at] > high) high = line.highs[at];
    }
    const time = line.start + (index + (each - 1) / 2) * line.step;
    points.push(low > high ? null : [time, low + line.offset, high + line.offset]);
  }
  return points;
}

// Stretches as one path. The briefest is still wide enough to be seen.
function bars(spans, x, top, height, narrowest = 2) {
  const boxes = spans.map(([start, end]) => [x(start), Math.max(x(end) - x(start), narrowest)]);
  return boxes.map(([left, width]) => `M${left.toFixed(1)} ${top}h${width.toFixed(1)}v${height}h${-width.toFixed(1)}z`).join("");
}

function drawLane(svg, row, top, { x, from, to, width }) {
  add(svg, "rect", { x: LEFT, y: top, width, height: LANE, fill: "#f1f4f7" });
  const spans = row.spans.filter(([start, end]) => end >= from && start <= to);
  for (const [tone, fill] of Object.entries(TONES).sort(([one]) => (one === "wrong" ? 1 : -1))) {
    const own = spans.filter((span) => row.kinds[span[2]][1] === tone);
    if (own.length) add(svg, "path", { d: bars(own, x, top, LANE, NARROWEST[tone]), fill, class: tone });
  }
  for (const [start, end, kind] of spans) {
    const [text, tone] = row.kinds[kind], fill = tone === "event" || tone === "attack" ? "#18212c" : "#fff";
    if (x(end) - x(start) > LETTER * text.length) add(svg, "text", { x: x(start) + 3, y: top + 13, fill }, text);
  }
}

function drawPlot(svg, row, top, { x, from, to, width, bands }) {
  const lines = row.series.map((line) => [line, columns(line, from, to, width)]);
  const points = lines.flatMap(([, some]) => some).filter(Boolean);
  let [low, high] = row.limits ?? [Math.min(...points.map((point) => point[1])), Math.max(...points.map((point) => point[2]))];
  if (!(high > low)) [low, high] = points.length ? [low - 0.5, low + 0.5] : [0, 1];
  const y = (value) => (top + PLOT - 5 - ((value - low) / (high - low)) * (PLOT - 10)).toFixed(1);
  add(svg, "path", { d: bars(bands, x, top, PLOT), fill: "#fcefed", class: "band" });
  const step = roundStep((high - low) / 5);
  for (const value of ticks(low, high, step)) {
    add(svg, "path", { d: `M${LEFT} ${y(value)}h${width}`, stroke: "#e1e6ec" });
    add(svg, "text", { x: LEFT - 5, y: +y(value) + 4, "text-anchor": "end", fill: "#556070" }, digits(value, step));
  }
  for (const [line, some] of lines) {
    const moves = some.map((point, index) => point && `${some[index - 1] ? "L" : "M"}${x(point[0]).toFixed(1)} ${y(point[1])}V${y(point[2])}`);
    const style = { fill: "none", stroke: LINES[line.colour], "stroke-width": 1.3, "stroke-linecap": "round" };
    add(svg, "path", { d: moves.join(""), ...style, class: line.colour, "data-low": Math.min(...some.filter(Boolean).map((point) => point[1])) });
  }
  const lost = row.lost.filter(([start, end]) => end >= from && start <= to);
  if (lost.length) add(svg, "path", { d: bars(lost, x, top + PLOT - 4, 4), fill: LINES.attacked, class: "lost" });
}

function drawAxis(svg, { clock, is_dated: isDated }, top, { x, from, to, width }) {
  const least = ((to - from) * 85) / width, shift = clock === null ? 0 : clock / 1000;
  const step = clock !== null && least > 1 ? CLOCK_STEPS.find((one) => one >= least) ?? 86400 * Math.ceil(least / 86400) : roundStep(least);
  const stamp = (time) => new Date(Math.round(clock + 1000 * time)).toISOString();
  const cut = isDated && step >= 86400 ? [0, 10] : [11, step >= 60 ? 16 : step >= 1 ? 19 : 22];
  add(svg, "path", { d: `M${LEFT} ${top}h${width}`, stroke: "#b8c0ca" });
  for (const time of ticks(from, to, step, shift)) {
    const text = clock === null ? digits(time, step) : stamp(time).slice(...cut);
    const anchor = x(time) > LEFT + width - 20 ? "end" : "middle";
    add(svg, "path", { d: `M${x(time)} ${top}v4`, stroke: "#b8c0ca" });
    add(svg, "text", { x: x(time), y: top + 16, "text-anchor": anchor, fill: "#556070", class: "tick" }, text);
  }
  let title = clock === null ? "Seconds into the run" : "Time of day";
  if (isDated) title = `Time (UTC), from ${stamp(from).slice(0, 10)}`;
  add(svg, "text", { x: LEFT + width / 2, y: top + 33, "text-anchor": "middle", fill: "#556070" }, title);
}

function wrapped(text, width) {
  return text.match(new RegExp(`\\S.{0,${Math.floor(width / LETTER) - 1}}(?=\\s|$)|\\S+`, "g")) ?? [""];
}

const heightOf = (row, width) => wrapped(row.title, width).length * TITLE + (row.spans ? LANE : PLOT) + GAP;

// A page cannot break inside a drawing, so a tall figure is printed as several. Each of them names the figure.
function partsOf(rows, width) {
  const parts = [[]];
  let height = 0;
  for (const row of rows) {
    if (isPrinting && height + heightOf(row, width) > TALLEST_PRINTED) {
      parts.push([]);
      height = 0;
    }
    parts.at(-1).push(row);
    height += heightOf(row, width);
  }
  return parts;
}

function drawPart(figure, rows, heading, frame) {
  const svg = add(figure.holder, "svg", { "font-family": "system-ui, sans-serif", "font-size": 12 });
  const { mark } = figure.data;
  let top = 0;
  if (heading) add(svg, "text", { x: 0, y: (top += 2 * TITLE) - 12, fill: "#18212c", "font-weight": 700 }, heading);
  for (const row of rows) {
    for (const text of wrapped(row.title, frame.width)) add(svg, "text", { x: LEFT, y: (top += TITLE) - 5, fill: "#18212c", class: "title" }, text);
    const height = row.spans ? LANE : PLOT;
    (row.spans ? drawLane : drawPlot)(svg, row, top, frame);
    if (mark >= frame.from && mark <= frame.to) {
      add(svg, "path", { d: `M${frame.x(mark).toFixed(1)} ${top - 2}v${height + 4}`, stroke: "#18212c", "stroke-dasharray": "3 2", class: "mark" });
    }
    top += height + GAP;
  }
  drawAxis(svg, figure.data, top, frame);
  svg.setAttribute("viewBox", `0 0 ${LEFT + frame.width + RIGHT} ${top + AXIS}`);
}

function widthFor(holder) {
  if (!isPrinting) return holder.clientWidth;
  return holder.closest(".close-up")?.querySelector(".grid") ? PRINTED_BESIDE_A_GRID : PRINTED;
}

function draw(figure) {
  const { holder, data, range: [from, to] } = figure, whole = widthFor(holder);
  const width = whole - LEFT - RIGHT, x = (time) => LEFT + Math.min(Math.max((time - from) / (to - from), 0), 1) * width;
  const frame = { x, from, to, width, bands: data.bands.filter(([start, end]) => end >= from && start <= to) };
  holder.replaceChildren();
  partsOf(data.rows, width).forEach((rows, index) => drawPart(figure, rows, index ? `Continued: ${data.name}` : "", frame));
  figure.drawnAt = whole;
}

function zoom(figure, from, to) {
  const [least, most] = figure.data.range, range = [Math.max(from, least), Math.min(to, most)];
  if (!(range[1] - range[0] > 0.05)) return;
  for (const other of figure.data.linked ? figures.filter(({ data }) => data.linked) : [figure]) draw(Object.assign(other, { range }));
}

function letDrag(figure) {
  const { holder } = figure, shade = Object.assign(document.createElement("div"), { className: "dragged" });
  const place = (event) => event.clientX - holder.getBoundingClientRect().left;
  const timeAt = (pixel) => figure.range[0] + ((pixel - LEFT) / (holder.clientWidth - LEFT - RIGHT)) * (figure.range[1] - figure.range[0]);
  let start = null;
  holder.onpointerdown = (event) => {
    start = place(event);
    holder.setPointerCapture(event.pointerId);
  };
  holder.onpointermove = (event) => {
    if (start === null) return;
    Object.assign(holder.appendChild(shade).style, { left: `${Math.min(start, place(event))}px`, width: `${Math.abs(place(event) - start)}px` });
  };
  holder.onpointerup = holder.onpointercancel = (event) => {
    const ends = [start, place(event)].sort((one, other) => one - other);
    shade.remove();
    if (start !== null && event.type === "pointerup" && ends[1] - ends[0] > 5) zoom(figure, ...ends.map(timeAt));
    start = null;
  };
}

function save(figure) {
  const blob = new Blob([new XMLSerializer().serializeToString(figure.holder.firstChild)], { type: "image/svg+xml" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: "plot.svg" }).click();
}

for (const element of document.querySelectorAll("figure.plot")) {
  const data = JSON.parse(element.querySelector("script").textContent);
  const figure = { data, range: data.range, holder: element.querySelector(".drawing") };
  const span = () => figure.range[1] - figure.range[0];
  element.querySelector(".out").onclick = () => zoom(figure, figure.range[0] - span(), figure.range[1] + span());
  element.querySelector(".whole").onclick = () => zoom(figure, ...data.range);
  element.querySelector(".save").onclick = () => save(figure);
  figures.push(figure);
  letDrag(figure);
}

// A line may break inside a long name, such as a path, but never inside a number or an interval.
const LONG_NAME = /\S{28,}/, INTERVAL = /\([-\d.,%]+ to [-\d.,%]+\)/;
const LABEL_OF_A_LINE = /\b\w+_\d+-\d+/;
const NUMBER = /(?<![\w.])[-+]?\d[\d,.:%e+-]*/, TIME_OF_DAY = / \d\d:[\d:.]+/, UNIT = / (?:m?s|min|Hz|pu|MWh?|UTC)\b/;
const MARKED = new RegExp(`(${LONG_NAME.source})|${INTERVAL.source}|${LABEL_OF_A_LINE.source}|${NUMBER.source}(?:${TIME_OF_DAY.source})?(?:${UNIT.source})?`, "g");

function markBreaks(element) {
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), texts = [];
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (const text of texts) {
    for (const { 0: found, 1: name, index } of [...text.data.matchAll(MARKED)].reverse()) {
      if (!name && !/[-+ ]/.test(found)) continue; // no browser breaks it
      const range = new Range();
      range.setStart(text, index);
      range.setEnd(text, index + found.length);
      range.surroundContents(Object.assign(document.createElement("bdi"), { className: name ? "breakable" : "whole-number" }));
    }
  }
}

function fit() {
  for (const wide of document.querySelectorAll(".wide")) wide.classList.toggle("cut", wide.scrollWidth > wide.clientWidth + 1);
  const shown = figures.filter(({ holder }) => !holder.closest("details:not([open])"));
  shown.filter(({ holder, drawnAt }) => widthFor(holder) !== drawnAt).forEach(draw);
}

function unfoldTarget() {
  const target = document.getElementById(location.hash.slice(1))?.closest("details"); // :target is set too late
  if (target) target.open = true;
  fit();
}

addEventListener("resize", fit);
addEventListener("toggle", fit, true);
addEventListener("hashchange", unfoldTarget);
addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("details:not(.long)")) details.open = true;
  isPrinting = true;
  fit();
});
addEventListener("afterprint", () => {
  isPrinting = false;
  fit();
});
document.querySelectorAll("td, th, h3, p").forEach(markBreaks);
unfoldTarget();
