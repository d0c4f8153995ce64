// The operator's controls. The token comes in the address's fragment, which a browser never sends anywhere.

import { byId, make, offer } from "./dom.js";

// For each attack: the setting that the slider sizes, with its range, step and first value.
const SIZES = {
  drop: { setting: "probability", max: 1, step: 0.05, value: 1, words: (size) => `${(100 * size).toFixed(0)}% of values` },
  silence: { setting: "budget", min: 1, max: 4, step: 1, value: 2, scaled: true, words: (size) => `${size} of these` },
  noise: { setting: "scale", max: 1, step: 0.01, value: 0.2, scaled: true },
  bias: { setting: "offset", min: -2, max: 2, step: 0.05, value: 0.5, scaled: true },
  delay: { setting: "by", min: 0.1, max: 2, step: 0.1, value: 1, words: (size) => `${size} s late` },
  iterated: { setting: "budget", max: 2, step: 0.05, value: 0.6, scaled: true },
};

let token = location.hash.slice(1) || sessionStorage.getItem("token") || "";
let layout, stream, running = null, queue = Promise.resolve();

async function post(action, body = {}) {
  const headers = { Authorization: `Bearer ${token}` };
  const reply = await fetch(`api/${action}`, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await reply.json();
  byId("unlock").hidden = reply.status !== 401;
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

// Actions run one after another, so that a quick hand cannot leave an attack behind.
function on(element, event, action) {
  element.addEventListener(event, (happening) => {
    happening.preventDefault();
    queue = queue.then(action).then(() => "", (error) => error.message).then((text) => (byId("problem").textContent = text));
  });
}

const detector = () => layout.detectors.find(({ name }) => name === byId("against").value);

function attackSettings() {
  const kind = byId("kind").value, size = SIZES[kind];
  const channels = [...byId("channels").querySelectorAll('[aria-pressed="true"]')].map((chip) => chip.textContent);
  if (!channels.length) throw new Error("Choose at least one channel.");
  const step = { attack: kind, target: channels.map((channel) => `${stream.name}.${channel}`) };
  if (size) step[size.setting] = byId("size").valueAsNumber;
  if (size?.scaled && detector()) Object.assign(step, { against: detector().name, unit: detector().scaled ? "model" : "channel" });
  if (kind === "silence") step.goal = "any";
  if (kind === "iterated" && detector() && !detector().differentiable) step.attack = "query";
  return step;
}

async function startAttack() {
  const earlier = running;
  running = (await post("start", attackSettings())).name;
  if (earlier) await post("stop", { name: earlier });
}

function showSize() {
  const size = SIZES[byId("kind").value], value = byId("size").valueAsNumber;
  byId("size-text").textContent = size?.words?.(value) ?? `${value} ${detector()?.scaled ? "model" : "channel"} units`;
  byId("size-row").hidden = !size;
  byId("against").hidden = !size?.scaled || !detector();
}

function chooseKind() {
  const { min = 0, max = 1, step = 1, value = 0 } = SIZES[byId("kind").value] ?? {};
  Object.assign(byId("size"), { min, max, step }, { value });
  showSize();
}

// One row for a plant: a menu of its sources if it has several, and each button with a menu of its choices if it has several.
function plantRow({ sources, buttons }) {
  const menu = (names, ariaLabel) => make("select", { ariaLabel, hidden: names.length < 2 }, ...names.map((name) => new Option(name)));
  const source = menu(sources, "Source");
  const parts = buttons.flatMap(({ button, choices }) => {
    const choice = menu(Object.keys(choices), "Event"), element = make("button", {}, button);
    on(element, "click", () => post("start", { ...choices[choice.value], source: sources[source.selectedIndex] }));
    return [choice, element];
  });
  return make("div", { className: "row" }, source, ...parts);
}

async function saveDrill() {
  const href = URL.createObjectURL(new Blob([(await post("save")).drill], { type: "application/yaml" }));
  make("a", { href, download: "operator.yaml" }).click();
}

function keepToken(text) {
  token = text;
  sessionStorage.setItem("token", token);
  byId("unlock").hidden = Boolean(token);
}

export function setUpControls() {
  keepToken(token);
  history.replaceState(null, "", location.pathname); // off the screen, which may be on a wall
  on(byId("unlock"), "submit", () => keepToken(byId("token").value.trim()));
  on(byId("start"), "click", startAttack);
  on(byId("size"), "change", () => running && startAttack());
  on(byId("stop"), "click", () => post("stop").then(() => (running = null)));
  on(byId("save"), "click", saveDrill);
  byId("kind").addEventListener("change", chooseKind);
  byId("against").addEventListener("change", showSize);
  byId("size").addEventListener("input", showSize);
}

// The attack's target is the stream whose traces are shown.
export function aimControls(newLayout, newStream) {
  const changed = stream?.name !== newStream?.name;
  [layout, stream] = [newLayout, newStream];
  if (byId("plant-controls").hidden && layout.controls.length) {
    byId("plant-controls").append(make("h2", {}, "Plant"), ...layout.controls.map(plantRow));
    byId("plant-controls").hidden = false;
  }
  if (!changed || !stream) return;
  byId("attack-on").textContent = `on ${stream.name}`;
  const watching = layout.detectors.filter(({ source }) => source === stream.source);
  offer(byId("against"), watching.map(({ name }) => [name, `against ${name}`]));
  byId("channels").replaceChildren(...Object.keys(stream.channels).map((name) => {
    const chip = make("button", { onclick: () => (chip.ariaPressed = String(chip.ariaPressed !== "true")) }, name);
    chip.ariaPressed = String(stream.attacked_first.includes(name));
    return chip;
  }));
  chooseKind();
}
