// Everything from the bench enters the page through these, as text and never as markup.

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Fills a <select> with [value, text] pairs, and keeps its choice if that is still among them.
export function offer(select, choices) {
  const chosen = select.value;
  if (JSON.stringify(choices) === select.dataset.choices) return;
  select.dataset.choices = JSON.stringify(choices);
  select.replaceChildren(...choices.map(([value, text]) => new Option(text, value, false, value === chosen)));
}

// Near 0% and 100% it keeps a decimal, which would otherwise hide a few wrong verdicts.
export function percent(share) {
  if (share == null) return "–";
  const rest = Math.min(share, 1 - share);
  return `${(100 * share).toFixed(rest > 0 && rest < 0.1 ? 1 : 0)}%`;
}

export const label = (name) => (name ? name.replaceAll("_", " ") : "–");
