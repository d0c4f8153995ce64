// The readings of one stream: a few charts, each with a menu of the channels.

import { drawChannel } from "./charts.js";
import { byId, make, offer } from "./dom.js";
import { SearchedMenu } from "./searched_menu.js";

export class Traces {
  #menu = new SearchedMenu(byId("stream"), byId("search"), (name) => this.showStream(name));
  #groups = new Map(); // by stream
  #samples = [];
  #period_s;
  #range = [0, 1];
  #wholeRun = null;
  #attacked = {}; // the channels of each stream, at the last poll
  stream = "";
  block = 0; // the number of the last one that the bench has sent of this stream

  constructor() {
    byId("traces").addEventListener("change", () => this.draw());
  }

  setLayout({ groups }) {
    const channelsBefore = JSON.stringify(this.#groups.get(this.stream)?.channels);
    this.#groups = new Map(groups.flatMap((group) => group.streams.map((stream) => [stream, group])));
    this.#menu.setChoices([...this.#groups.keys()].map((name) => [name, name]));
    const hasOtherChannels = JSON.stringify(this.#groups.get(this.stream)?.channels) !== channelsBefore;
    if (this.#menu.value && (!this.stream || hasOtherChannels)) this.#open(this.#menu.value);
  }

  showStream(name) {
    if (name !== this.stream && this.#groups.has(name)) this.#open(name);
  }

  // Turns to the first of some channels that are named as a step names them, and to the others of its stream.
  showTargets(targets) {
    for (const [stream, group] of this.#groups) {
      if (!targets[0]?.startsWith(`${stream}.`)) continue;
      const channels = group.channels.map(({ name }) => name).filter((name) => targets.includes(`${stream}.${name}`));
      if (channels.length) return this.#showChannels(stream, channels, channels);
    }
  }

  // When an attack begins, the charts turn to its channels, unless the operator is using them.
  followAttacks(attacked) {
    const before = this.#attacked;
    this.#attacked = attacked;
    if (byId("sensors").matches(":hover") || byId("sensors").querySelector(":focus")) return;
    // An attack that is being watched is not left for one on another stream.
    for (const stream of this.stream in attacked ? [this.stream] : Object.keys(attacked)) {
      const begun = attacked[stream].filter((channel) => !before[stream]?.includes(channel));
      if (begun.length && this.#groups.has(stream)) return this.#showChannels(stream, begun, attacked[stream]);
    }
  }

  // Takes the answer to a poll that had asked for `stream` after `block`.
  add({ stream, block }, state, from_s) {
    if (stream !== this.stream || block !== this.block) return;
    const added = state.samples.map(([at, truth, clean, seen, touched]) => (
      { at, inEvent: Boolean(truth) && truth !== "normal", clean, seen, touched }));
    this.#samples = this.#samples.concat(added).filter(({ at }) => at >= from_s);
    this.block = state.block;
  }

  showWholeRun(wholeRun) {
    this.#wholeRun = wholeRun;
    this.#takeSamples();
  }

  draw(range = this.#range) {
    this.#range = range;
    for (const row of byId("traces").children) {
      drawChannel(row.lastChild, this.#samples, row.firstChild.selectedIndex, this.#period_s, range, !row.nextSibling);
    }
  }

  #open(stream) {
    const { channels, shown_first } = this.#groups.get(stream);
    this.#menu.value = this.stream = stream;
    this.#takeSamples();
    byId("traces").replaceChildren(...shown_first.map((first) => {
      const select = make("select", { ariaLabel: "Channel" });
      offer(select, channels.map(({ name, unit }) => [name, unit ? `${name} (${unit})` : name]));
      select.value = first;
      return make("div", { className: "trace" }, select, make("div", { className: "chart" }));
    }));
    this.draw();
  }

  #takeSamples() {
    const stored = this.#wholeRun?.samples(this.stream);
    this.#samples = stored?.samples ?? [];
    this.#period_s = stored?.bin_s ?? this.#groups.get(this.stream)?.period_s;
    this.block = 0;
  }

  // The charts that show one of `kept` stay as they are.
  #showChannels(stream, channels, kept) {
    this.showStream(stream);
    const selects = [...byId("traces").querySelectorAll("select")];
    const free = selects.filter(({ value }) => !kept.includes(value));
    const missing = channels.filter((channel) => !selects.some(({ value }) => value === channel));
    for (const [place, select] of free.slice(0, missing.length).entries()) select.value = missing[place];
    this.draw();
  }
}
