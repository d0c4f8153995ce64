// The charts of the cards' figures over time.

import { colourOf, drawScores } from "./charts.js";
import { byId, fill, make } from "./dom.js";

const LEAD = 0, WRONG = 1, WRONG_CLEAN = 2; // places among a detector's figures

function legendOf(detectors) {
  const keys = detectors.map(({ name }, index) => {
    const key = make("i");
    key.style.background = colourOf(index);
    return make("span", {}, key, name);
  });
  return [...keys, make("span", { className: "of-attack" }, make("i", { className: "attack" }), "under attack")];
}

export class ScoreCharts {
  #detectors = [];
  #scores = [];

  get newest_s() {
    return this.#scores.at(-1)?.[0] ?? -1;
  }

  setLayout({ detectors }) {
    this.#detectors = detectors;
    byId("scores").hidden = !detectors.length;
    fill(byId("score-legend"), detectors, legendOf);
  }

  add(scores, from_s) {
    this.#scores = this.#scores.concat(scores).filter(([at_s]) => at_s >= from_s);
  }

  showWholeRun(wholeRun) {
    this.#scores = wholeRun.scores(this.#detectors);
  }

  draw(range) {
    if (!this.#detectors.length) return;
    drawScores(byId("lead-chart"), this.#scores, this.#detectors, range, { lines: [[LEAD, "solid"]] });
    const errors = { lines: [[WRONG, "solid"], [WRONG_CLEAN, "dot"]], tickformat: ".0%", timeAxis: true };
    drawScores(byId("wrong-chart"), this.#scores, this.#detectors, range, errors);
  }
}
