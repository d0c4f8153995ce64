// A grid's one-line diagram. It marks events, attacks and suspects, and its sensors and zones can be picked.

import { withArrowKeys } from "./arrow_keys.js";
import { byId, fill, make, offer } from "./dom.js";
import { label, listed } from "./words.js";

const MARK_WORDS = { true: "True event", detected: "Detected", attacked: "Attacked", suspect: "Suspected by the guard" };
const NAMES_SHOWN = 4;

// The choices of what to show: each source with each of its detectors, the guarded ones first.
function viewsOf(grids) {
  return Object.entries(grids).flatMap(([source, { detectors }]) => {
    const names = Object.keys(detectors);
    const guarded = names.filter((name) => "suspect" in detectors[name]);
    const views = [...new Set([...guarded, ...names])].map((name) => [JSON.stringify([source, name]), name]);
    return views.length ? views : [[JSON.stringify([source]), source]];
  });
}

function legendOf(marks) {
  return Object.entries(MARK_WORDS).filter(([mark]) => marks[mark]).map(([mark, words]) => {
    const [names] = marks[mark];
    const shown = mark === "true" || mark === "detected" ? label(names[0]) : listed(names, NAMES_SHOWN);
    const term = make("span", { className: mark === "attacked" ? "of-attack" : "" }, words);
    return make("span", {}, make("i", { className: mark }), term, ": ", make("b", { id: `grid-${mark}` }, shown || "none"));
  });
}

export class Diagram {
  #element = byId("diagram");
  #keepTabStop = withArrowKeys(this.#element, ".pickable");
  #layouts = {}; // by source
  #source;
  #form;

  constructor(form) {
    this.#form = form;
    this.#element.addEventListener("click", (event) => this.#pick(event));
    this.#element.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      this.#pick(event);
    });
    byId("pick-mode").addEventListener("change", () => this.#offerParts());
  }

  setLayout({ diagrams }) {
    this.#layouts = diagrams;
    if (this.#source) this.#offerParts();
  }

  show({ grids }) {
    const views = viewsOf(grids).filter(([view]) => JSON.parse(view)[0] in this.#layouts);
    byId("grid").hidden = !views.length;
    if (!views.length) return;
    offer(byId("grid-view"), views);
    byId("grid-view").hidden = views.length < 2;
    const [source, detector] = JSON.parse(byId("grid-view").value);
    if (source !== this.#source) this.#draw(source);
    const marks = { ...grids[source].marks, ...grids[source].detectors[detector] };
    const targets = new Set(this.#form.targets);
    for (const part of this.#parts()) {
      const id = part.dataset.part;
      for (const mark in MARK_WORDS) part.classList.toggle(mark, marks[mark]?.[1].includes(id) ?? false);
      const sensor = this.#layouts[source].sensors[id];
      if (sensor) part.ariaPressed = String(sensor.channels.some((channel) => targets.has(`${sensor.stream}.${channel}`)));
    }
    fill(byId("marks"), marks, legendOf);
  }

  #parts() {
    return this.#element.querySelectorAll("[data-part]");
  }

  #draw(source) {
    this.#source = source;
    this.#element.innerHTML = this.#layouts[source].svg; // gridbench's own markup, in which the server has escaped every name
    this.#element.firstChild.role = "group";
    this.#offerParts();
  }

  #zonesOf(id) {
    const { zones } = this.#layouts[this.#source];
    return Object.keys(zones).filter((zone) => zones[zone].includes(id));
  }

  #picksZones() {
    return !byId("pick-mode").hidden && byId("pick-mode").value === "zone";
  }

  #offerParts() {
    const { sensors, zones } = this.#layouts[this.#source];
    const hasZones = Object.keys(zones).length > 0;
    byId("pick-mode").hidden = !hasZones;
    byId("pick-words").hidden = hasZones;
    for (const part of this.#parts()) {
      const id = part.dataset.part;
      const own = this.#zonesOf(id);
      const isPickable = this.#picksZones() ? own.length > 0 : id in sensors;
      part.classList.toggle("pickable", isPickable);
      part.role = isPickable ? "button" : null;
      part.querySelector("title").textContent = own.length ? `${id}, in zone ${own.join(" and ")}` : id;
    }
    this.#keepTabStop();
  }

  #pick(event) {
    const id = event.target.closest(".pickable")?.dataset.part;
    if (!id) return;
    if (this.#picksZones()) {
      const zones = this.#zonesOf(id); // where they overlap, each pick takes the next
      this.#form.aimAt(zones[(zones.indexOf(byId("target").value) + 1) % zones.length]);
    } else {
      const { stream, channels } = this.#layouts[this.#source].sensors[id];
      this.#form.aimAt(stream, channels, event.shiftKey);
    }
  }
}
