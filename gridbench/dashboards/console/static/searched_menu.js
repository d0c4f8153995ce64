// A <select> with a search field, which is shown once there are many choices.

import { offer } from "./dom.js";
import { isFound } from "./words.js";

const SEARCH_FROM = 8;

export class SearchedMenu {
  #select;
  #search;
  #choices = [];

  // `onChoice` is called only for what the operator does.
  constructor(select, search, onChoice) {
    this.#select = select;
    this.#search = search;
    select.addEventListener("change", () => onChoice(select.value));
    search.addEventListener("input", () => {
      const before = select.value;
      this.#list();
      if (select.value !== before) onChoice(select.value);
    });
  }

  get value() {
    return this.#select.value;
  }

  set value(value) {
    if (![...this.#select.options].some((option) => option.value === value)) this.#search.value = "";
    this.#list();
    this.#select.value = value;
  }

  // Takes [value, text] pairs. Streams that appear later do not change the choice.
  setChoices(choices) {
    const chosen = this.value;
    this.#choices = choices;
    this.#search.hidden = choices.length < SEARCH_FROM;
    this.#list();
    if (chosen) this.value = chosen;
  }

  #list() {
    const found = this.#choices.filter(([, text]) => isFound(text, this.#search.value));
    this.#search.ariaInvalid = String(!found.length);
    offer(this.#select, found.length ? found : this.#choices);
  }
}
