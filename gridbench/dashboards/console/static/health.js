// How the bench is doing: its warnings, its sources, the streams that are affected, and the event log.

import { byId, fill, make, setText } from "./dom.js";
import { label, percent } from "./words.js";

const VERY_BAD = 0.2; // of a stream's verdicts

const cells = (...texts) => texts.map((text) => make("td", {}, String(text)));

function sourceRow(name, source, truth) {
  const names = source.silent_streams ? `: ${source.silent_streams.join(", ")}` : "";
  const trouble = source.error || (source.silent ? `${source.silent} silent${names}` : "");
  const rejected = Object.entries(source.rejected).map(([reason, count]) => `${count} ${label(reason)}`).join(", ");
  const heading = make("td", {},
    make("span", { className: `dot ${trouble ? "bad" : "good"}` }),
    name,
    make("div", { className: "warn" }, truth && truth !== "normal" ? label(truth) : ""),
    make("div", { className: "dim" }, trouble));
  return make("tr", {}, heading, ...cells(source.streams, `${source.rate_hz.toFixed(0)}/s`, source.missed, rejected || 0));
}

export function showHealth({ sources, truths, bench, influxdb, troubles }) {
  fill(byId("health"), [sources, truths], () => Object.keys(sources).map((name) => sourceRow(name, sources[name], truths[name])));
  const latency = bench.latency_p99_ms == null ? "" : `Verdict latency, p99: ${bench.latency_p99_ms.toFixed(1)} ms · `;
  const influx = influxdb ? influxdb.error || `${influxdb.backlog} rows waiting` : "off";
  setText(byId("bench"), `${latency}InfluxDB: ${influx}`);
  fill(byId("troubles"), troubles, () => troubles.map((text) => make("li", {}, text)));
}

function affectedRow({ stream, detector, seen, bad_share }) {
  const share = make("td", { className: bad_share > VERY_BAD ? "bad" : "warn" }, percent(bad_share));
  const row = make("tr", {}, ...cells(stream, detector, seen ? label(seen) : "no verdict"), share);
  row.dataset.stream = stream;
  return row;
}

export function showAffected({ cards, affected, affected_count }) {
  byId("affected-part").hidden = !Object.values(cards).some(({ stream }) => stream);
  const cut = affected_count > affected.length ? `the worst ${affected.length} of ` : "";
  setText(byId("affected-count"), affected_count ? `${cut}${affected_count}, worst first` : "none");
  fill(byId("affected"), affected, () => affected.map(affectedRow));
}

export function showLog({ log }) {
  fill(byId("log"), log, () => log.toReversed().map((entry) => make("li", {},
    make("time", {}, `${entry.at_s.toFixed(1)} s`), make("span", { className: entry.kind }, entry.text))));
}
