// The buttons that cause events in the plants.

import { startSteps } from "./commands.js";
import { byId, fill, make, onPress } from "./dom.js";

// A menu with one choice is not shown.
const menu = (names, ariaLabel) => make("select", { ariaLabel, hidden: names.length < 2 }, ...names.map((name) => new Option(name)));

function plantRow({ sources, buttons }) {
  const sourceMenu = menu(sources, "Source");
  const parts = buttons.flatMap(({ button, choices }) => {
    const eventMenu = menu(choices.map(([words]) => words), "Event");
    const start = () => {
      const [, steps] = choices[eventMenu.selectedIndex];
      return startSteps(...steps.map((step) => ({ ...step, source: sources[sourceMenu.selectedIndex] })));
    };
    return [eventMenu, onPress(make("button", {}, button), start)];
  });
  return make("div", { className: "row" }, sourceMenu, ...parts);
}

export function showPlantControls(controls) {
  byId("plant-controls").hidden = !controls.length;
  fill(byId("plant-controls"), controls, () => [make("h2", {}, "Plant events"), ...controls.map(plantRow)]);
}
