// The size of the attack in the form. A size that the operator has set is kept for that kind of attack.

import { withArrowKeys } from "./arrow_keys.js";
import { byId, fill, make } from "./dom.js";
import { SizeControl } from "./size_control.js";

const rounded = (value) => Number(value.toPrecision(3));
const largest = (channels, key) => channels.reduce((most, channel) => Math.max(most, channel[key]), 0) || 1;

// A slider with no unit is in that of the channels, and its figures are shares of their reach.
export const isInChannelUnits = (offer) => offer.size?.unit === null;

function sliderFor(offer, channels) {
  if (!isInChannelUnits(offer)) return offer.size;
  const reach = largest(channels, "reach");
  const scaled = ["least", "most", "step", "first"].map((key) => [key, rounded(offer.size[key] * reach)]);
  return { ...Object.fromEntries(scaled), unit: channels[0]?.unit ?? "", canStretch: true };
}

function presetsFor(offer, channels) {
  if (!isInChannelUnits(offer)) return [];
  const gross = largest(channels, "gross_error");
  const shares = offer.size.least < 0 ? [-1, -0.1, 0.1, 1] : [0.01, 0.1, 1];
  return shares.map((share) => rounded(share * gross));
}

export class NewSize {
  #ownSizes = new Map(); // by the offer's label
  #label;
  #control = new SizeControl({ onEdit: (size) => this.#ownSizes.set(this.#label, size) });
  #keepTabStop = withArrowKeys(byId("presets"), "button");

  constructor() {
    byId("new-size").prepend(this.#control.element);
  }

  get size() {
    return this.#control.size;
  }

  show(offer, channels) {
    this.#label = offer.label;
    byId("new-size").hidden = !offer.size;
    if (!offer.size) return;
    const slider = sliderFor(offer, channels);
    this.#control.setRange(slider);
    if (!this.#control.isBeingEdited) this.#control.size = this.#ownSizes.get(offer.label) ?? slider.first;
    fill(byId("presets"), presetsFor(offer, channels), (sizes) => sizes.map((size) => this.#preset(size)));
    this.#keepTabStop();
  }

  #preset(size) {
    const onclick = () => {
      this.#control.size = size;
      this.#ownSizes.set(this.#label, size);
    };
    return make("button", { onclick }, String(size));
  }
}
