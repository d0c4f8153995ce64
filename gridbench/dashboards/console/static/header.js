// The top of the page: the attacks under way, the alarms, the attack monitor and the clock.

import { byId, setText } from "./dom.js";

const MONITOR_WORDS = { normal: "no attack", lost: "lost sensors", other: "unknown attack" };

// The words of the banner, and its colour. A shadow's attacks, or an unarmed drill's, reach nothing real.
function bannerOf({ running, guest, is_over }) {
  const live = running.filter(({ failure }) => !failure).map(({ title }) => title);
  const failed = running.filter(({ failure }) => failure).map(({ title, is_given_up }) => (
    `${is_given_up ? "Given up" : "Failed"}: ${title}`));
  const guestAttacks = guest?.attacks.join("; ") || "between attacks";
  if (guest?.is_armed) live.push(`${guest.title}: ${guestAttacks}`);
  if (live.length || failed.length) return [[...failed, ...live].join("; "), live.length ? "on" : "failed"];
  if (is_over) return ["The run is ending", ""];
  return [guest ? `${guest.title}, on a copy of the readings: ${guestAttacks}` : "No attack", ""];
}

function showMonitors(findings) {
  const words = findings.map(({ seen, strength }) => MONITOR_WORDS[seen] ?? `${seen}, size ${strength.toFixed(2)}`);
  const isRight = findings.every(({ seen, truth }) => (seen === "normal") === (truth === "normal"));
  Object.assign(byId("monitor"), { hidden: !findings.length, className: isRight ? "good" : "bad" });
  setText(byId("monitor"), `Attack monitor: ${words.join("; ")}`);
}

export function showBanner(text, className = "") {
  setText(byId("attacks"), text);
  Object.assign(byId("attacks"), { title: text, className });
}

export function showHeader({ name, monitors }, state) {
  setText(byId("run"), name);
  document.title = `${name} · gridbench`;
  showBanner(...bannerOf(state));
  showMonitors(monitors.map((monitor) => state.detectors[monitor]).filter(({ seen }) => seen));
  const alarms = `Alarm: ${state.alarms.join("; ")}`;
  setText(byId("alarms"), alarms);
  Object.assign(byId("alarms"), { hidden: !state.alarms.length, title: alarms });
  setText(byId("clock"), `${state.elapsed_s.toFixed(0)}${state.duration_s ? ` of ${state.duration_s}` : ""} s`);
}
