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
function on(id, event, action) {
  byId(id).addEventListener(event, (happening) => {
    happening.preventDefault();
    queue = queue.then(action).then(() => "", (error) => error.message).then((text) => (byId("problem").textContent = text));
  });
}

const sourcesOf = (plant) => Object.keys(layout.plants).filter((source) => layout.plants[source] === plant);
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

function plantEvent() {
  const choice = byId("fault").value;
  if (choice === "bus") return { event: "bus_fault", bus: 7, trip: "5-7" };
  if (choice === "load") return { event: "load_step", bus: 5, size: 0.08, for: 20 };
  return { event: "corridor_fault", corridor: choice, for: 6 };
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
  on("unlock", "submit", () => keepToken(byId("token").value.trim()));
  on("inject", "click", () => post("start", { ...plantEvent(), source: sourcesOf("ninebus")[0] }));
  on("clear", "click", () => post("start", { event: "clear", source: sourcesOf("ninebus")[0] }));
  on("switch", "click", () => post("start", { event: "load_switch", source: byId("outlet").value, for: 5 }));
  on("start", "click", startAttack);
  on("size", "change", () => running && startAttack());
  on("stop", "click", () => post("stop").then(() => (running = null)));
  on("save", "click", saveDrill);
  byId("kind").addEventListener("change", chooseKind);
  byId("against").addEventListener("change", showSize);
  byId("size").addEventListener("input", showSize);
}

// The attack's target is the stream whose traces are shown.
export function aimControls(newLayout, newStream) {
  const changed = stream?.name !== newStream?.name;
  [layout, stream] = [newLayout, newStream];
  byId("fault-row").hidden = !sourcesOf("ninebus").length;
  byId("load-row").hidden = !sourcesOf("outlet").length;
  byId("plant-controls").hidden = byId("fault-row").hidden && byId("load-row").hidden;
  offer(byId("outlet"), sourcesOf("outlet").map((source) => [source, source]));
  if (!changed || !stream) return;
  byId("attack-on").textContent = `on ${stream.name}`;
  const watching = layout.detectors.filter(({ source }) => source === stream.source);
  offer(byId("against"), watching.map(({ name }) => [name, `against ${name}`]));
  const names = Object.keys(stream.channels), first = names.includes("q2") ? ["q1", "q2"] : names.slice(0, 1);
  byId("channels").replaceChildren(...names.map((name) => {
    const chip = make("button", { onclick: () => (chip.ariaPressed = String(chip.ariaPressed !== "true")) }, name);
    chip.ariaPressed = String(first.includes(name));
    return chip;
  }));
  chooseKind();
}
