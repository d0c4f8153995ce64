// The attacks under way, each with its size and its Stop. Rows are kept from one poll to the next.

import { resizeAttack, showProblem, stopAttack } from "./commands.js";
import { byId, make, onPress, setText } from "./dom.js";
import { SizeControl } from "./size_control.js";

class Row {
  #name;
  #title = make("span");
  #failure = make("p", { className: "failure" });
  #stop = make("button", {}, "Stop");
  #control;
  #benchSize;
  #unanswered = 0; // resizes
  element = make("li", {}, make("div", { className: "row" }, this.#title, this.#stop), this.#failure);

  constructor({ name, size, is_scripted }) {
    this.#name = name;
    onPress(this.#stop, () => stopAttack(name));
    // A drill's attacks come and go by themselves, so they are listed last, where they move no other row.
    this.element.classList.toggle("scripted", is_scripted);
    if (!size) return;
    this.#control = new SizeControl({ onCommit: (wanted) => this.#resize(wanted) });
    this.#control.setRange(size);
    // A click on Stop also leaves the field, and must not start an attack of the size that was typed there.
    this.#stop.addEventListener("pointerdown", () => this.#control.dropEdit());
    this.element.append(this.#control.element);
  }

  show({ title, value, failure, is_given_up }) {
    setText(this.#title, title);
    setText(this.#failure, failure && `${is_given_up ? "Given up" : "Failed"}: ${failure}`);
    setText(this.#stop, is_given_up ? "Dismiss" : "Stop");
    this.element.classList.toggle("failed", Boolean(failure));
    if (!this.#control) return;
    this.#control.element.hidden = is_given_up;
    if (value === this.#benchSize || this.#control.isBeingEdited || this.#unanswered) return;
    this.#control.size = this.#benchSize = value;
  }

  async #resize(wanted) {
    if (wanted === this.#benchSize && !this.#unanswered) return;
    this.#unanswered += 1;
    if (Number.isNaN(wanted)) showProblem("Give the size as a number.");
    else await resizeAttack(this.#name, wanted);
    this.#unanswered -= 1;
    this.#benchSize = undefined; // so that the next poll shows what the bench has, also after a refusal
  }
}

const rows = new Map();

export function showRunning(attacks) {
  for (const attack of attacks) {
    if (!rows.has(attack.name)) {
      rows.set(attack.name, new Row(attack));
      byId("running").append(rows.get(attack.name).element);
    }
    rows.get(attack.name).show(attack);
  }
  for (const [name, row] of rows) {
    if (attacks.some((attack) => attack.name === name)) continue;
    rows.delete(name);
    row.element.remove();
  }
}
