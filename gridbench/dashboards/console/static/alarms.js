// The page of past alarms, the newest first. Times are in the browser's zone, which each one names.

import { byId, make } from "./dom.js";
import { label } from "./words.js";

const OPEN_ALARMS = { on: "still on", killed: "on when its run was killed" };
const localTime = (iso) => new Date(iso).toLocaleString("sv", { dateStyle: "short", timeStyle: "long" });

function rowOf(alarm) {
  const [start, end] = alarm.close_up_ns;
  const href = `close-up?${new URLSearchParams({ stream: alarm.stream, start, end })}#${alarm.anchor}`;
  const cause = alarm.attacked ? [make("span", { className: "bad" }, ", raised by an attack")] : [];
  return make(
    "tr",
    {},
    make("td", {}, localTime(alarm.time)),
    make("td", { className: alarm.end ? "" : "warn" }, OPEN_ALARMS[alarm.status] ?? localTime(alarm.end) + (alarm.status === "silent" ? ", when its verdicts stopped" : "")),
    make("td", {}, alarm.detector),
    make("td", {}, alarm.stream),
    make("td", {}, label(alarm.class), ...cause),
    make("td", { className: "dim" }, alarm.run_id),
    make("td", {}, make("a", { href }, "Close-up")),
  );
}

async function list() {
  const asked = new URLSearchParams(location.search);
  for (const input of byId("times").querySelectorAll("input")) input.value = asked.get(input.name) ?? "";
  byId("remarks").textContent = "Reading the runs…";
  const result = await fetch(`api/alarms?${asked}`)
    .then((answer) => answer.json())
    .catch(() => ({ error: "The bench does not answer." }));
  byId("problem").textContent = result.error ?? (result.damage ?? []).map((text) => `Left out: ${text}.`).join(" ");
  byId("remarks").textContent = (result.remarks ?? []).join(" ");
  byId("run").textContent = result.bench ?? "";
  byId("listed").replaceChildren(...(result.alarms ?? []).reverse().map(rowOf));
}

list();
