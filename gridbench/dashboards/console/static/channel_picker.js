// The attack form's channels: a button for each, and a search once there are many.

import { withArrowKeys } from "./arrow_keys.js";
import { byId, make } from "./dom.js";
import { isFound } from "./words.js";

const SEARCH_FROM = 13;

export class ChannelPicker {
  #list = byId("channels");
  #search = byId("channel-search");
  #keepTabStop = withArrowKeys(this.#list, "button:not([hidden])");
  #chips = new Map(); // by the channel's name
  #allowed = null; // names, if the attack can take only some
  #picked = new Set();
  #isSuggestion = true; // the operator has not picked yet
  #onPick;

  constructor(onPick) {
    this.#onPick = onPick;
    this.#search.addEventListener("input", () => this.#show());
    this.#search.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && this.#found().length) this.#pickByHand(this.#found());
    });
    byId("clear-channels").addEventListener("click", () => this.#pickByHand([]));
  }

  get picked() {
    return [...this.#chips.keys()].filter((name) => this.#picked.has(name) && this.#isAllowed(name));
  }

  setChannels(names, suggested) {
    this.#chips = new Map(names.map((name) => [name, make("button", { onclick: () => this.#toggle(name) }, name)]));
    this.#list.replaceChildren(...this.#chips.values());
    byId("channel-tools").hidden = names.length < SEARCH_FROM;
    this.#allowed = null;
    this.suggest(suggested);
  }

  suggest(names) {
    this.pick(names);
    this.#isSuggestion = true;
  }

  pick(names) {
    this.#picked = new Set(names);
    this.#isSuggestion = false;
    this.#search.value = "";
    this.#show();
    const first = this.#chips.get(names[0]);
    if (first) this.#list.scrollTop = first.offsetTop;
  }

  allow(names) {
    this.#allowed = names && new Set(names);
    if (this.#isSuggestion && !this.picked.length) this.#picked = new Set(this.#found().slice(0, 1));
    this.#show();
  }

  // Shows which of the picked channels the attack leaves out, since they have another unit.
  markLeftOut(names) {
    for (const [name, chip] of this.#chips) chip.classList.toggle("left-out", names.includes(name));
  }

  #isAllowed(name) {
    return this.#allowed?.has(name) ?? true;
  }

  #found() {
    return [...this.#chips.keys()].filter((name) => this.#isAllowed(name) && isFound(name, this.#search.value));
  }

  #toggle(name) {
    // Whoever searches for another sensor does not mean to attack the suggested one too.
    const kept = this.#isSuggestion ? this.#found().filter((one) => this.#picked.has(one)) : [...this.#picked];
    this.#pickByHand(kept.includes(name) ? kept.filter((one) => one !== name) : [...kept, name]);
  }

  #pickByHand(names) {
    this.#picked = new Set(names);
    this.#isSuggestion = false;
    this.#show();
    this.#onPick();
  }

  #show() {
    const found = new Set(this.#found());
    for (const [name, chip] of this.#chips) {
      chip.hidden = !found.has(name);
      chip.ariaPressed = String(this.#picked.has(name));
    }
    this.#search.ariaInvalid = String(!found.size);
    this.#keepTabStop();
  }
}
