// Asks the bench for news a few times a second, and draws it. The bench never waits for us.

import { drawChannel, drawScores } from "./charts.js";
import { aimControls, setUpControls } from "./controls.js";
import { byId, make, offer } from "./dom.js";
import { showDetectors, showGrid, showHeader, showHealth, showLog } from "./panels.js";

const POLL_MS = 250;

let layout, stream, streamCount;
let samples = [], scores = [], block = 0, elapsed_s = 0;

async function get(path) {
  const reply = await fetch(`api/${path}`);
  if (!reply.ok) throw new Error(reply.statusText);
  return reply.json();
}

function chooseStream() {
  const chosen = layout.streams.find(({ name }) => name === byId("stream").value);
  aimControls(layout, chosen);
  if (!chosen || chosen.name === stream?.name) return;
  [stream, samples, block] = [chosen, [], 0];
  byId("traces").replaceChildren(...stream.shown_first.map((first) => {
    const select = make("select", { ariaLabel: "Channel" });
    offer(select, Object.entries(stream.channels).map(([name, unit]) => [name, unit ? `${name}, ${unit}` : name]));
    select.value = first;
    return make("div", { className: "trace" }, select, make("div", { className: "chart" }));
  }));
}

async function readLayout() {
  layout = await get("layout");
  byId("run").textContent = layout.name;
  document.title = `${layout.name} · gridbench`;
  const onGrid = layout.detectors.filter(({ diagram }) => diagram);
  byId("grid").hidden = !onGrid.length;
  offer(byId("grid-detector"), onGrid.map(({ name }) => [name, name]));
  offer(byId("stream"), layout.streams.map(({ name }) => [name, name]));
  chooseStream();
}

function drawCharts() {
  const range = [Math.max(0, elapsed_s - layout.shown_s), Math.max(elapsed_s, layout.shown_s / 4)];
  samples = samples.filter(({ at }) => at >= range[0]);
  scores = scores.filter(([at]) => at >= range[0]);
  drawScores(byId("sop-chart"), scores, layout.detectors, range, { sop: "solid" }, false);
  const wrong = { misclassification: "solid", misclassification_clean: "dot" };
  drawScores(byId("wrong-chart"), scores, layout.detectors, range, wrong, true);
  for (const row of byId("traces").children) {
    drawChannel(row.lastChild, samples, row.firstChild.selectedIndex, range, !row.nextSibling);
  }
}

async function update() {
  if (!layout) await readLayout();
  const asked = stream?.name ?? "";
  const state = await get(`state?${new URLSearchParams({ stream: asked, block, after: scores.at(-1)?.[0] ?? -1 })}`);
  if (state.elapsed_s < elapsed_s) location.reload(); // another run has taken this address
  elapsed_s = state.elapsed_s;
  scores.push(...state.scores);
  if (asked === stream?.name) {
    block = state.block;
    samples = samples.concat(state.samples.map(([at, truth, clean, seen, touched]) => ({ at, truth, clean, seen, touched })));
  }
  const count = Object.values(state.sources).reduce((sum, source) => sum + source.streams, 0);
  if (count !== streamCount) await readLayout();
  streamCount = count;
  showHeader(state, layout.monitors);
  showDetectors(layout.detectors, state);
  showGrid(layout, state);
  showHealth(state);
  showLog(state);
  drawCharts();
}

async function poll() {
  try {
    if (!document.hidden) await update();
    document.body.classList.remove("ended");
  } catch (error) {
    console.error(error);
    document.body.classList.add("ended");
    Object.assign(byId("attacks"), { className: "", textContent: "The run has ended, or cannot be reached." });
  }
  setTimeout(poll, POLL_MS);
}

byId("stream").addEventListener("change", chooseStream);
setUpControls();
poll();
