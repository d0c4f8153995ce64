// Asks the bench for news a few times a second, and hands it to the parts of the page. The bench never waits for us.

import { AttackForm } from "./attack_form.js";
import { ask, get, noteState } from "./bench.js";
import { showCards } from "./cards.js";
import { setUpCommands } from "./commands.js";
import { Diagram } from "./diagram.js";
import { byId } from "./dom.js";
import { showHeader } from "./header.js";
import { showAffected, showHealth, showLog } from "./health.js";
import { reloadForNewRun, showNotice } from "./notice.js";
import { showPlantControls } from "./plant_controls.js";
import { showResult } from "./result.js";
import { showRunning } from "./running_attacks.js";
import { ScoreCharts } from "./score_charts.js";
import { Traces } from "./traces.js";
import { WholeRun } from "./whole_run.js";

const POLL_MS = 250;
const POLL_AFTER_THE_END_MS = 1000; // for a new run at the same address

const tab = Math.random().toString(36).slice(2);
const scoreCharts = new ScoreCharts();
const traces = new Traces();
const form = new AttackForm((targets) => traces.showTargets(targets));
const diagram = new Diagram(form);

let layout;
let streamCount;
let range = [0, 1]; // of the charts, in seconds
let hasEnded = false;

function drawCharts() {
  if (!layout) return;
  scoreCharts.draw(range);
  traces.draw(range);
}

async function readLayout() {
  const read = await ask("layout");
  if (layout && read.run !== layout.run) return reloadForNewRun();
  layout = read;
  showPlantControls(layout.controls);
  for (const part of [scoreCharts, traces, diagram]) part.setLayout(layout);
  await form.setLayout(layout);
}

async function showPresent(state, asked) {
  const from_s = Math.max(0, state.elapsed_s - layout.shown_s);
  range = [from_s, Math.max(state.elapsed_s, layout.shown_s / 4)];
  scoreCharts.add(state.scores, from_s);
  traces.add(asked, state, from_s);
  const isOnlyUnarmed = state.guest?.is_armed === false && !state.running.length;
  document.body.classList.toggle("unarmed", isOnlyUnarmed);
  if (!isOnlyUnarmed) traces.followAttacks(state.attacked); // a shadow would turn the charts for ever
  showCards(layout, state.cards);
  showRunning(state.running);
  diagram.show(state);
  showAffected(state);
  showHealth(state);
  if (!document.hidden) drawCharts();
  const count = Object.values(state.sources).reduce((sum, source) => sum + source.streams, 0);
  if (count !== streamCount) await readLayout();
  streamCount = count;
}

// The server goes with its run, so all that the page still needs is fetched now.
async function showEnd(result) {
  const fetchReport = async () => URL.createObjectURL(await (await get("report.html")).blob());
  // If it goes too soon, the result is still shown.
  const fetched = await Promise.allSettled([result.report && fetchReport(), ask("whole-run")]);
  const [report, packed] = fetched.map(({ value }) => value);
  hasEnded = true;
  showResult(result, report);
  showCards(layout, result.cards);
  if (packed) {
    const wholeRun = new WholeRun(packed);
    traces.setLayout(packed.layout);
    for (const part of [scoreCharts, traces]) part.showWholeRun(wholeRun);
    range = [0, result.duration_s];
  }
  drawCharts();
  await ask("leave", { tab });
}

async function update() {
  if (!layout) await readLayout();
  const asked = { stream: traces.stream, block: traces.block };
  const state = await ask("state", { tab, ...asked, after: scoreCharts.newest_s });
  if (state.run !== layout.run) return reloadForNewRun();
  if (hasEnded) return;
  noteState(state);
  showLog(state);
  showHeader(layout, state);
  await (state.result ? showEnd(state.result) : showPresent(state, asked));
}

async function poll() {
  await update().catch((error) => console.debug(error));
  setTimeout(poll, hasEnded ? POLL_AFTER_THE_END_MS : POLL_MS);
}

// Rows are replaced as their figures change, which may be between the two halves of a click.
byId("affected").addEventListener("pointerdown", (event) => traces.showStream(event.target.closest("tr").dataset.stream));
new ResizeObserver(drawCharts).observe(byId("middle"));
matchMedia("print").addEventListener("change", drawCharts);
setUpCommands();
setInterval(() => showNotice(hasEnded), POLL_MS);
poll();
