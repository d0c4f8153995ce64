// The parts of the page that show the present moment.

import { COLOURS } from "./charts.js";
import { byId, label, make, percent } from "./dom.js";

const MONITOR_WORDS = { normal: "clean", lost: "lost sensors", other: "some other attack" };
const grade = (sop) => (sop == null ? "dim" : sop >= 0.95 ? "good" : sop >= 0.8 ? "warn" : "bad");

export function showHeader(state, monitors) {
  const findings = monitors.map((name) => state.detectors[name]).filter(({ seen }) => seen);
  const words = findings.map(({ seen, strength }) => MONITOR_WORDS[seen] ?? `${seen}, size ${strength.toFixed(2)}`);
  const quiet = findings.length ? "good" : "dim";
  const className = findings.every(({ seen }) => seen === "normal") ? quiet : "bad";
  Object.assign(byId("monitor"), { hidden: !monitors.length, className, textContent: `Monitor: ${words.join("; ") || "–"}` });
  const attacks = Object.values(state.attacks);
  byId("attacks").textContent = attacks.length ? `Under attack: ${attacks.join("; ")}` : "No attack";
  byId("attacks").className = attacks.length ? "on" : "";
  byId("clock").textContent = `${state.elapsed_s.toFixed(0)}${state.duration_s ? ` of ${state.duration_s}` : ""} s`;
}

export function showDetectors(detectors, state) {
  byId("detectors").replaceChildren(...detectors.map(({ name, model, source, certify }, index) => {
    const now = state.detectors[name];
    const facts = [
      ["Says", now.sop != null && !now.seen ? "no verdict" : label(now.seen), now.seen === now.clean ? "" : "bad"],
      ["Truth", label(now.truth), ""],
      ["Wrong, attacked", percent(now.misclassification), now.misclassification > 0.1 ? "bad" : ""],
      ["Wrong, clean", percent(now.misclassification_clean), now.misclassification_clean > 0.1 ? "bad" : ""],
    ];
    if (certify.losses) facts.push([`Certified, ${certify.losses} lost`, percent(now.certified_losses), ""]);
    if (certify.change) facts.push([`Certified, ±${certify.change}`, percent(now.certified_change), ""]);
    const card = make("div", { className: "detector" },
      make("h2", {}, name, make("span", { className: "dim" }, `${model} on ${source}`)),
      make("div", {}, make("span", { className: `sop ${grade(now.sop)}` }, now.sop?.toFixed(2) ?? "–"),
        make("span", { className: "dim" }, "SOP")),
      make("dl", {}, ...facts.flatMap(([term, text, className]) => [make("dt", {}, term), make("dd", { className }, text)])));
    card.dataset.name = name;
    card.style.setProperty("--colour", COLOURS[index % COLOURS.length]);
    return card;
  }));
}

export function showGrid(layout, state) {
  const detector = layout.detectors.find(({ name }) => name === byId("grid-detector").value);
  if (!detector) return;
  const now = state.detectors[detector.name], diagram = byId("diagram");
  if (diagram.dataset.plant !== detector.diagram) {
    diagram.dataset.plant = detector.diagram;
    diagram.innerHTML = layout.diagrams[detector.diagram]; // gridbench's own markup, never a user's
  }
  for (const [layer, name] of [["true-events", now.truth], ["detected", now.seen]]) {
    for (const path of document.querySelectorAll(`.${layer} path`)) {
      path.classList.toggle("on", path.dataset.labels.split(" ").includes(name));
    }
  }
  byId("grid-true").textContent = label(now.truth);
  byId("grid-said").textContent = label(now.seen);
}

export function showHealth(state) {
  byId("health").replaceChildren(...Object.entries(state.sources).map(([name, source]) => {
    const trouble = source.error || (source.silent ? `${source.silent} silent` : "");
    const rejected = Object.entries(source.rejected).map(([reason, count]) => `${count} ${label(reason)}`).join(", ");
    const cells = [source.streams, `${source.rate_hz.toFixed(0)}/s`, source.missed, rejected || 0];
    return make("tr", {},
      make("td", {}, make("span", { className: `dot ${trouble ? "bad" : "good"}` }), name, make("div", { className: "dim" }, trouble)),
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
