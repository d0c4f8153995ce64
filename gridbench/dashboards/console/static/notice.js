// A bench that is paused or gone must not go on looking well, and a new run must not pass for the old one.

import { isStale, silence_s } from "./bench.js";
import { byId, setText } from "./dom.js";

const RESTART_SHOWN_MS = 15000;

export function reloadForNewRun() {
  sessionStorage.setItem("restarted", Date.now());
  location.reload();
}

export function showNotice(hasEnded) {
  const isSilent = !hasEnded && isStale();
  const hasRestarted = !hasEnded && Date.now() - sessionStorage.getItem("restarted") < RESTART_SHOWN_MS;
  const silence = `No data for ${silence_s().toFixed(0)} s: the bench is paused, has been stopped, or cannot be reached. `
    + "Nothing here is current, and nothing can be started.";
  setText(byId("notice"), isSilent ? silence : "The bench was restarted or reloaded. This is a new run.");
  Object.assign(byId("notice"), { hidden: !isSilent && !hasRestarted, className: isSilent ? "bad" : "warn" });
  document.body.classList.toggle("stale", isSilent);
}
