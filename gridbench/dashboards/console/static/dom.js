// Everything from the bench enters the page through these, as text and never as markup.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Writes only a change, so that text can be selected and a screen reader does not repeat it.
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

const drawnFrom = new WeakMap();

// Fills an element with what `build` returns, unless `data` is the same as last time.
export function fill(element, data, build) {
  const key = JSON.stringify(data);
  if (drawnFrom.get(element) === key) return;
  drawnFrom.set(element, key);
  element.replaceChildren(...build(data));
}

// Fills a <select> with [value, text] pairs, and keeps its choice if that is still among them.
export function offer(select, choices) {
  const chosen = select.value;
  fill(select, choices, () => choices.map(([value, text]) => new Option(text, value, false, value === chosen)));
}

// Calls `action` once for a press, also if that is a double click or a key that is held down.
export function onPress(button, action) {
  let isBusy = false;
  button.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  button.addEventListener("click", async (event) => {
    if (isBusy || event.detail > 1) return;
    isBusy = true;
    try {
      await action();
    } finally {
      isBusy = false;
    }
  });
  return button;
}
