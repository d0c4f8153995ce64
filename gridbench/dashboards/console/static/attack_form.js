// The form for a new attack. Only the operator changes it: nothing that happens on the bench does.

import { ask } from "./bench.js";
import { ChannelPicker } from "./channel_picker.js";
import { showProblem, startSteps } from "./commands.js";
import { byId, offer, onPress, setText } from "./dom.js";
import { isInChannelUnits, NewSize } from "./new_size.js";
import { SearchedMenu } from "./searched_menu.js";
import { listed } from "./words.js";

const NAMES_SHOWN = 3;

export class AttackForm {
  #menu = new SearchedMenu(byId("target"), byId("target-search"), (name) => this.aimAt(name));
  #picker = new ChannelPicker(() => this.#showOperatorsChoice());
  #size = new NewSize();
  #target; // a stream or a zone, as the bench describes it
  #loading = Promise.resolve();
  #hasDetectors = false;
  #isUsed = false;
  #onAim;

  // `onAim` is given the channels that the operator has aimed at, named as a step names them.
  constructor(onAim) {
    this.#onAim = onAim;
    for (const use of ["focusin", "pointerdown"]) byId("attack").addEventListener(use, () => (this.#isUsed = true));
    for (const id of ["kind", "unit"]) byId(id).addEventListener("change", () => this.#showOperatorsChoice());
    onPress(byId("start"), () => this.#start());
  }

  get targets() {
    if (!this.#target || this.#hasOwnTarget()) return [];
    return this.#attacked().map(({ target }) => target);
  }

  async setLayout({ groups, zones, detectors }) {
    const streams = groups.flatMap((group) => group.streams).map((name) => [name, name]);
    const choices = [...streams, ...zones.map((name) => [name, `zone ${name}`])];
    this.#hasDetectors = detectors.length > 0;
    this.#menu.setChoices(choices);
    byId("target-row").hidden = choices.length < 2;
    // The sizes suit the readings, so a form that nobody has used yet is made again once those have come.
    if (streams.length && (!this.#target || !this.#isUsed)) await this.#load(this.#menu.value);
  }

  // Aims at a stream or a zone, and with `channels` at those of it. With `isAdded`, what is picked there stays.
  aimAt(name, channels = null, isAdded = false) {
    this.#isUsed = true;
    this.#menu.value = name;
    this.#loading = this.#loading.then(async () => {
      if (this.#menu.value !== name) return; // the operator has chosen again
      const isSame = this.#target?.name === name;
      if (!isSame) await this.#load(name);
      const kept = isSame && isAdded ? this.#picker.picked : [];
      if (channels) this.#picker.pick([...channels, ...kept]);
      else this.#picker.suggest(this.#target.suggested);
      this.#showOperatorsChoice();
    }).catch((error) => {
      this.#menu.value = this.#target?.name;
      showProblem(`${name} cannot be chosen: ${error.message}`);
    });
  }

  async #load(name) {
    const wasUsed = this.#isUsed;
    const target = await ask("target", { name });
    if (this.#target && this.#isUsed && !wasUsed) return; // the operator has begun meanwhile
    this.#target = target;
    offer(byId("kind"), target.offers.map(({ label }) => [label, label]));
    this.#picker.setChannels(target.channels.map((channel) => channel.name), target.suggested);
    this.#show();
  }

  #offer() {
    return this.#target.offers[byId("kind").selectedIndex];
  }

  #hasOwnTarget() {
    return "target" in this.#offer().step;
  }

  #picked() {
    const names = new Set(this.#picker.picked);
    return this.#target.channels.filter(({ name }) => names.has(name));
  }

  // One size cannot fit several units, so such an attack takes the picked channels of the chosen unit.
  #attacked() {
    return this.#picked().filter(({ unit }) => !isInChannelUnits(this.#offer()) || unit === byId("unit").value);
  }

  #stepTargets() {
    if (this.#hasOwnTarget()) return [this.#offer().step.target];
    const { name, is_zone, channels } = this.#target;
    return is_zone && this.targets.length === channels.length ? [name] : this.targets;
  }

  #showOperatorsChoice() {
    this.#show();
    this.#onAim(this.targets);
  }

  #show() {
    const chosen = this.#offer();
    byId("channel-picker").hidden = this.#hasOwnTarget();
    this.#picker.allow(chosen.channels);
    const units = [...new Set(this.#picked().map(({ unit }) => unit))];
    offer(byId("unit"), units.map((unit) => [unit, `only the channels in ${unit || "no unit"}`]));
    byId("unit").hidden = !isInChannelUnits(chosen) || units.length < 2;
    const attacked = this.#attacked();
    this.#picker.markLeftOut(this.#picked().filter((one) => !attacked.includes(one)).map(({ name }) => name));
    this.#size.show(chosen, attacked);
    setText(byId("attack-on"), `Target: ${listed(this.#stepTargets(), NAMES_SHOWN) || "none"}`);
    const isUnread = this.#hasDetectors && this.targets.length > 0 && !attacked.some(({ is_read }) => is_read);
    byId("unread").hidden = !isUnread;
  }

  async #start() {
    if (!this.#target) return showProblem("No stream has been heard yet.");
    if (this.#target.name !== this.#menu.value) return showProblem("The bench has not described this target yet, so nothing was sent.");
    const { step, size } = this.#offer();
    const settings = { ...step, target: this.#stepTargets() };
    if (!settings.target.length) return showProblem("Pick at least one channel.");
    if (size && Number.isNaN(this.#size.size)) return showProblem("Give the size as a number.");
    if (size) settings[size.setting] = this.#size.size;
    return startSteps(settings);
  }
}
