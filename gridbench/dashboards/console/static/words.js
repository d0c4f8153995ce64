// Figures and names as people read them. What cannot be known is a dash.

// Near 0% and 100% it keeps a decimal, which would otherwise hide a few wrong verdicts.
export function percent(share) {
  if (share == null) return "–";
  const rest = Math.min(share, 1 - share);
  return `${(100 * share).toFixed(rest > 0 && rest < 0.1 ? 1 : 0)}%`;
}

export const label = (name) => (name ? name.replaceAll("_", " ") : "–");

export function listed(names, most) {
  const more = names.length > most ? ` and ${names.length - most} more` : "";
  return names.slice(0, most).join(", ") + more;
}

// Whether a name holds every word of a search, in any order.
export function isFound(name, search) {
  return search.toLowerCase().split(/\s+/).every((word) => name.toLowerCase().includes(word));
}
