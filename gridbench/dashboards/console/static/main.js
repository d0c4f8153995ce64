// Asks the bench for news a few times a second, and draws it. The bench never waits for us.

import { drawChannel, drawScores } from "./charts.js";
import { aimControls, setUpControls, showPlantControls, showRunning } from "./controls.js";
import { byId, make, offer } from "./dom.js";
import { showAffected, showDetectors, showGrid, showHeader, showHealth, showLayout, showLog, showResult } from "./panels.js";

const POLL_MS = 250, SILENT_MS = 2000, RESTART_SHOWN_MS = 15000, SEARCH_FROM = 8;
const tab = Math.random().toString(36).slice(2);

let layout, stream, streamCount, samples = [], scores = [], block = 0;
let elapsed_s = -1, movedAt = performance.now(), followed = "{}", hasResult = false;

async function get(path, query = {}) {
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(SILENT_MS) });
  if (!reply.ok) throw new Error(reply.statusText);
  return reply;
}
const ask = async (name, query) => (await get(`api/${name}`, query)).json();

function offerStreams() {
  const words = byId("search").value.trim().toLowerCase();
  const found = layout.streams.filter((name) => name.toLowerCase().includes(words));
  offer(byId("stream"), (found.length ? found : layout.streams).map((name) => [name, name]));
  byId("search").hidden = layout.streams.length < SEARCH_FROM;
}

async function chooseStream(name = byId("stream").value) {
  if (!name || name === stream?.name) return;
  const chosen = await ask("stream", { name });
  if (![...byId("stream").options].some(({ value }) => value === name)) {
    byId("search").value = "";
    offerStreams();
  }
  byId("stream").value = name;
  [stream, samples, block] = [chosen, [], 0];
  aimControls(stream);
  byId("traces").replaceChildren(...stream.shown_first.map((first) => {
    const select = make("select", { ariaLabel: "Channel" });
    offer(select, stream.channels.map(([channel, unit]) => [channel, unit ? `${channel}, ${unit}` : channel]));
    select.value = first;
    return make("div", { className: "trace" }, select, make("div", { className: "chart" }));
  }));
}

// When an attack begins, the traces turn to its channels. After that the operator's own choice holds.
async function followAttacks(attacked) {
  const before = JSON.parse(followed);
  followed = JSON.stringify(attacked);
  const begun = Object.entries(attacked).map(([name, channels]) => [name, channels.filter((one) => !before[name]?.includes(one))]);
  const [name, channels] = begun.find(([one, some]) => some.length && one === stream?.name) ?? begun.find(([, some]) => some.length) ?? [];
  const isBusy = stream && attacked[stream.name] || byId("controls").matches(":hover");
  if (!name || (name !== stream?.name && isBusy)) return;
  await chooseStream(name);
  const selects = [...byId("traces").querySelectorAll("select")];
  const free = selects.filter(({ value }) => !attacked[name].includes(value));
  channels.filter((one) => !selects.some(({ value }) => value === one)).forEach((one, index) => free[index] && (free[index].value = one));
}

async function readLayout() {
  layout = await ask("layout");
  showLayout(layout);
  showPlantControls(layout.controls);
  offerStreams();
  await chooseStream();
}

function drawCharts() {
  const range = [Math.max(0, elapsed_s - layout.shown_s), Math.max(elapsed_s, layout.shown_s / 4)];
  samples = samples.filter(({ at }) => at >= range[0]);
  scores = scores.filter(([at]) => at >= range[0]);
  if (layout.detectors.length) {
    drawScores(byId("lead-chart"), scores, layout.detectors, range, [[0, "solid"]], false);
    drawScores(byId("wrong-chart"), scores, layout.detectors, range, [[1, "solid"], [2, "dot"]], true);
  }
  for (const row of byId("traces").children) {
    drawChannel(row.lastChild, samples, row.firstChild.selectedIndex, stream.period_s, range, !row.nextSibling);
  }
}

// The server goes with its run, so the report is fetched now and kept in this page.
async function takeResult(result) {
  const report = result.report && URL.createObjectURL(await (await get("report.html")).blob());
  hasResult = true;
  showResult(layout.detectors, result, report);
  drawCharts();
  addEventListener("resize", drawCharts);
  await ask("leave", { tab });
}

async function update() {
  if (!layout) await readLayout();
  const asked = stream?.name ?? "";
  const state = await ask("state", { tab, stream: asked, block, after: scores.at(-1)?.[0] ?? -1 });
  if (state.run !== layout.run) {
    sessionStorage.setItem("restarted", Date.now());
    return location.reload();
  }
  if (hasResult) return;
  if (state.elapsed_s !== elapsed_s || state.is_over) movedAt = performance.now();
  elapsed_s = state.elapsed_s;
  scores.push(...state.scores);
  if (asked === stream?.name) {
    block = state.block;
    samples = samples.concat(state.samples.map(([at, truth, clean, seen, touched]) => ({ at, truth, clean, seen, touched })));
  }
  showRunning(state.running);
  showLog(state);
  if (state.result) return takeResult(state.result);
  const count = Object.values(state.sources).reduce((sum, source) => sum + source.streams, 0);
  if (count !== streamCount) await readLayout();
  streamCount = count;
  await followAttacks(state.attacked);
  showHeader(state, layout.monitors);
  showDetectors(layout.detectors, state.detectors);
  showGrid(layout, state);
  showAffected(state, chooseStream);
  showHealth(state);
  if (!document.hidden) drawCharts();
}

// A bench that is paused or gone must not go on looking well.
function showNotice() {
  const silent_s = (performance.now() - movedAt) / 1000, isStale = !hasResult && 1000 * silent_s > SILENT_MS;
  const hasRestarted = Date.now() - sessionStorage.getItem("restarted") < RESTART_SHOWN_MS;
  const stale = `No news for ${silent_s.toFixed(0)} s: the bench is paused, has been stopped, or cannot be reached. Nothing below is current.`;
  const textContent = isStale ? stale : "The bench was restarted or reloaded. This is a new run.";
  Object.assign(byId("notice"), { hidden: !isStale && !hasRestarted, textContent, className: isStale ? "bad" : "warn" });
  document.body.classList.toggle("stale", isStale);
}

async function poll() {
  await update().catch((error) => console.debug(error));
  setTimeout(poll, hasResult ? 4 * POLL_MS : POLL_MS);
}

byId("stream").addEventListener("change", () => chooseStream());
byId("search").addEventListener("input", () => {
  offerStreams();
  chooseStream();
});
setUpControls();
setInterval(showNotice, POLL_MS);
poll();
