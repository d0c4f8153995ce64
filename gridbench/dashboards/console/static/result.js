// The outcome of a run that has ended.

import { byId, make, setText } from "./dom.js";
import { showBanner } from "./header.js";

const TONES = { Passed: "good", Failed: "bad" };

// `report` is the address of its copy in this page, if the run has one.
export function showResult(result, report) {
  document.body.classList.add("ended");
  document.body.classList.remove("unarmed");
  byId("result").hidden = false;
  showBanner("The run has ended. The cards cover all of it.");
  setText(byId("clock"), `${result.duration_s.toFixed(0)} s`);
  Object.assign(byId("verdict"), { textContent: result.verdict, className: TONES[result.verdict] ?? "" });
  Object.assign(byId("report"), { hidden: !report, href: report });
  byId("findings").replaceChildren(
    ...result.failures.map((text) => make("li", { className: "bad" }, text)),
    ...result.remarks.map((text) => make("li", {}, text)));
  setText(byId("stored"), result.report ? `The report is also in ${result.report}` : `The run is in ${result.folder}`);
}
