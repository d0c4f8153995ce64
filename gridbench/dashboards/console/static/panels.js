// The parts of the page that show the present moment, and at the end the result.

import { COLOURS } from "./charts.js";
import { byId, label, make, offer, percent } from "./dom.js";

const MONITOR_WORDS = { normal: "clean", lost: "lost sensors", other: "some other attack" };
const MARK_WORDS = { true: "True", detected: "Detected", attacked: "Attacked", suspect: "Suspect" };
const NAMES_SHOWN = 4, TOO_WRONG = 0.05;

const colourOf = (index) => COLOURS[index % COLOURS.length];

export function showLayout(layout) {
  byId("run").textContent = layout.name;
  document.title = `${layout.name} · gridbench`;
  byId("meaning").textContent = layout.meaning;
  byId("scores").hidden = !layout.detectors.length;
  byId("score-legend").replaceChildren(...layout.detectors.map(({ name }, index) => {
    const key = make("i");
    key.style.background = colourOf(index);
    return make("span", {}, key, name);
  }), make("span", {}, make("i", { className: "attack" }), "under attack"));
}

export function showHeader(state, monitors) {
  const findings = monitors.map((name) => state.detectors[name]).filter(({ seen }) => seen);
  const words = findings.map(({ seen, strength }) => MONITOR_WORDS[seen] ?? `${seen}, size ${strength.toFixed(2)}`);
  const isRight = findings.every(({ seen, truth }) => (seen === "normal") === (truth === "normal"));
  const className = isRight ? "good" : "bad";
  Object.assign(byId("monitor"), { hidden: !findings.length, className, textContent: `Monitor: ${words.join("; ")}` });
  const { guest } = state, visiting = guest ? `${guest.title}: ${guest.attacks.join("; ") || "between attacks"}` : "";
  const attacks = [...state.running.map(({ title }) => title), ...(guest?.is_armed ? [visiting] : [])].join("; ");
  const calm = state.is_over ? "The run is ending" : visiting || "No attack";
  Object.assign(byId("alarms"), { hidden: !state.alarms.length, textContent: `Alarm: ${state.alarms.join("; ")}` });
  Object.assign(byId("attacks"), { textContent: attacks || calm, title: attacks, className: attacks ? "on" : "" });
  byId("clock").textContent = `${state.elapsed_s.toFixed(0)}${state.duration_s ? ` of ${state.duration_s}` : ""} s`;
}

function factsOf(now, certify) {
  const facts = [];
  if ("seen" in now) {
    const says = now.availability != null && !now.seen ? "no verdict" : label(now.seen);
    facts.push([now.stream ? `${now.stream} says` : "Says", says, now.seen && now.seen === (now.truth ?? now.clean) ? "" : "bad"]);
    facts.push(now.stream ? ["Streams affected", now.streams_affected] : ["Truth", label(now.truth)]);
    if (now.unarmed && !now.stream) facts.push(["Would say, attacked", label(now.unarmed), "dim"]);
  } else {
    facts.push(["Events detected", now.events ? `${now.detected} of ${now.events}` : "–", now.missed_events ? "bad" : ""]);
    facts.push(["False alarms", String(now.false_alarms ?? "–"), now.false_alarms ? "bad" : ""]);
  }
  facts.push(["Wrong, attacked", percent(now.misclassification), now.misclassification > TOO_WRONG ? "bad" : ""]);
  facts.push(["Wrong, clean", percent(now.misclassification_clean), now.misclassification_clean > TOO_WRONG ? "bad" : ""]);
  if (now.availability != null && now.availability < 1) facts.push(["Available", percent(now.availability), "bad"]);
  if (now.is_out_of_range) facts.push(["True readings", "out of its range", "warn"]);
  if (certify.losses) facts.push([`Certified, ${certify.losses} lost`, percent(now.certified_losses)]);
  if (certify.change) facts.push([`Certified, ±${certify.change}`, percent(now.certified_change)]);
  if (now.suspect) facts.push(["Suspect", now.suspect, "suspect"]);
  else if (now.certified_liars != null) facts.push(["Certified", percent(now.certified_liars)]);
  return facts;
}

export function showDetectors(detectors, scores) {
  byId("detectors").replaceChildren(...detectors.map(({ name, model, source, certify }, index) => {
    const { lead } = scores[name], figure = lead.name === "SOP" ? lead.value?.toFixed(2) ?? "–" : percent(lead.value);
    const facts = factsOf(scores[name], certify);
    const caption = scores[name].stream && lead.name === "SOP" ? "SOP, worst stream" : lead.name;
    const rows = facts.map(([term, text, className = ""]) => make("div", {}, make("dt", {}, term), make("dd", { className }, text)));
    const card = make("div", { className: "detector" },
      make("h2", {}, name, make("span", { className: "dim" }, `${model} on ${source}`)),
      make("div", {}, make("span", { className: `lead ${lead.tone}` }, figure), make("span", { className: "dim" }, caption)),
      make("dl", {}, ...rows));
    card.dataset.name = name;
    card.style.setProperty("--colour", colourOf(index));
    return card;
  }));
  byId("lead-title").textContent = [...new Set(detectors.map(({ name }) => scores[name].lead.name))].join(", or ");
}

export function showGrid(layout, state) {
  const views = Object.entries(state.grids).flatMap(([source, { detectors }]) => {
    const names = Object.keys(detectors).sort((one, other) => ("suspect" in detectors[other]) - ("suspect" in detectors[one]));
    return names.length ? names.map((name) => [JSON.stringify([source, name]), name]) : [[JSON.stringify([source]), source]];
  });
  byId("grid").hidden = !views.length;
  if (!views.length) return;
  offer(byId("grid-view"), views);
  const [source, detector] = JSON.parse(byId("grid-view").value), diagram = byId("diagram");
  if (diagram.dataset.source !== source) {
    diagram.dataset.source = source;
    diagram.innerHTML = layout.diagrams[source]; // gridbench's own markup, in which the server has escaped every name
  }
  const marks = { ...state.grids[source].marks, ...state.grids[source].detectors[detector] };
  for (const part of diagram.querySelectorAll("[data-part]")) {
    for (const mark in MARK_WORDS) part.classList.toggle(mark, marks[mark]?.[1].includes(part.dataset.part) ?? false);
  }
  byId("marks").replaceChildren(...Object.entries(MARK_WORDS).filter(([mark]) => marks[mark]).map(([mark, words]) => {
    const names = marks[mark][0], more = names.length > NAMES_SHOWN ? ` and ${names.length - NAMES_SHOWN} more` : "";
    const shown = mark === "true" || mark === "detected" ? label(names[0]) : names.slice(0, NAMES_SHOWN).join(", ") + more;
    return make("span", {}, make("i", { className: mark }), `${words}: `, make("b", { id: `grid-${mark}` }, shown || "none"));
  }));
}

export function showAffected(state, chooseStream) {
  byId("affected-part").hidden = !Object.values(state.detectors).some(({ stream }) => stream);
  const cut = state.affected_count > state.affected.length ? `the worst ${state.affected.length} of ` : "";
  byId("affected-count").textContent = state.affected_count ? `${cut}${state.affected_count}, worst first` : "none";
  byId("affected").replaceChildren(...state.affected.map(({ stream, detector, seen, trouble }) => make("tr",
    { onpointerdown: () => chooseStream(stream) },
    ...[stream, detector, seen ? label(seen) : "no verdict"].map((cell) => make("td", {}, cell)),
    make("td", { className: trouble > 0.2 ? "bad" : "warn" }, percent(trouble)))));
}

export function showHealth(state) {
  byId("health").replaceChildren(...Object.entries(state.sources).map(([name, source]) => {
    const names = source.silent_streams ? `: ${source.silent_streams.join(", ")}` : "";
    const trouble = source.error || (source.silent ? `${source.silent} silent${names}` : ""), truth = state.truths[name];
    const rejected = Object.entries(source.rejected).map(([reason, count]) => `${count} ${label(reason)}`).join(", ");
    const cells = [source.streams, `${source.rate_hz.toFixed(0)}/s`, source.missed, rejected || 0];
    const event = make("div", { className: "warn state" }, truth && truth !== "normal" ? label(truth) : "");
    return make("tr", {},
      make("td", {}, make("span", { className: `dot ${trouble ? "bad" : "good"}` }), name, event, make("div", { className: "dim" }, trouble)),
      ...cells.map((cell) => make("td", {}, String(cell))));
  }));
  const influx = state.influxdb ? state.influxdb.error || `${state.influxdb.backlog} rows waiting` : "off";
  byId("bench").textContent = `Latency p99: ${state.bench.latency_p99_ms?.toFixed(1) ?? "–"} ms · InfluxDB: ${influx}`;
  byId("bench").append(...state.troubles.map((text) => make("div", {}, make("span", { className: "dot bad" }), text)));
}

export function showLog(state) {
  const log = byId("log"), key = JSON.stringify(state.log);
  if (log.shown === key) return;
  log.shown = key;
  log.replaceChildren(...state.log.toReversed().map((entry) => make("li", {},
    make("time", {}, `${entry.at_s.toFixed(1)} s`), make("span", { className: entry.kind }, entry.text))));
}

export function showResult(detectors, result, report) {
  document.body.classList.add("ended");
  byId("result").hidden = false;
  byId("alarms").hidden = true;
  Object.assign(byId("attacks"), { className: "", textContent: "The run has ended. The cards show the whole of it." });
  Object.assign(byId("verdict"), { textContent: result.verdict, className: { Passed: "good", Failed: "bad" }[result.verdict] ?? "" });
  Object.assign(byId("report"), { hidden: !report, href: report });
  byId("failures").replaceChildren(...result.failures.map((text) => make("li", {}, text)));
  byId("stored").textContent = result.report ? `The report is also in ${result.report}` : `The run is in ${result.folder}`;
  showDetectors(detectors, result.detectors);
}
