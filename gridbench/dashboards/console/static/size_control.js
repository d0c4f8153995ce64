// A slider, with a field beside it in which any size can be typed. The field holds the size.

import { make } from "./dom.js";

export class SizeControl {
  #slider = make("input", { type: "range", ariaLabel: "Size" });
  #field = make("input", { type: "number", ariaLabel: "Size as a number", step: "any" });
  #unit = make("span", { className: "dim" });
  #range;
  #edited = null; // the field while it is typed in, or the slider while it is dragged
  element = make("div", { className: "row size" }, this.#slider, this.#field, this.#unit);

  // `onEdit` is called at each key and each move. `onCommit` is called at Enter, on leaving the field, or on letting go.
  constructor({ onEdit = () => {}, onCommit = () => {} }) {
    this.#slider.addEventListener("input", () => (this.#field.value = this.#slider.value));
    this.#field.addEventListener("input", () => this.#placeSlider());
    this.element.addEventListener("input", (event) => {
      this.#edited = event.target;
      onEdit(this.size);
    });
    const commit = (event) => {
      if (event.target !== this.#edited) return;
      this.#edited = null;
      onCommit(this.size);
    };
    // No change is reported of an edit that ends where it began.
    for (const ending of ["change", "focusout"]) this.element.addEventListener(ending, commit);
    this.#slider.addEventListener("pointerup", commit);
  }

  // What has been typed is then not committed.
  dropEdit() {
    this.#edited = null;
  }

  get isBeingEdited() {
    return this.#edited !== null;
  }

  // It is NaN while the field holds no number.
  get size() {
    return this.#field.valueAsNumber;
  }

  set size(size) {
    this.#field.value = Number.isNaN(size) ? "" : size;
    this.#placeSlider();
  }

  // With `canStretch`, the slider grows to hold a size beyond its ends.
  setRange({ least, most, step, unit, canStretch = false }) {
    this.#range = { least, most, step, canStretch };
    this.#unit.textContent = unit;
    this.#placeSlider();
  }

  #placeSlider() {
    const { least, most, step, canStretch } = this.#range;
    const stretch = canStretch ? Math.max(1, Math.ceil(Math.abs(this.size) / most) || 1) : 1;
    Object.assign(this.#slider, { min: least * stretch, max: most * stretch, step });
    this.#slider.value = this.size;
  }
}
