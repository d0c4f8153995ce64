// Makes a group of elements one stop for the Tab key. Within it, the arrow keys, Home and End move the focus.

const STEPS = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1, Home: -Infinity, End: Infinity };

// `selector` finds the members that can be reached. Call the result whenever those have changed.
export function withArrowKeys(group, selector) {
  const members = () => [...group.querySelectorAll(selector)];

  function makeTabStop(wanted) {
    const all = members();
    for (const former of group.querySelectorAll('[tabindex="0"]')) former.tabIndex = -1;
    for (const member of all) member.tabIndex = -1;
    const stop = all.includes(wanted) ? wanted : all.find((member) => member.ariaPressed === "true") ?? all[0];
    if (stop) stop.tabIndex = 0;
  }

  // A listener for focus on an SVG element would make that a stop of its own, so the group is an HTML element.
  group.addEventListener("focusin", (event) => makeTabStop(event.target));
  group.addEventListener("keydown", (event) => {
    if (!(event.key in STEPS)) return;
    event.preventDefault();
    const all = members();
    const place = all.indexOf(event.target) + STEPS[event.key];
    all[Math.max(0, Math.min(place, all.length - 1))]?.focus();
  });
  return () => makeTabStop(document.activeElement);
}
