// The operator's controls. The token comes in the address's fragment, which a browser never sends anywhere.

import { byId, make, offer } from "./dom.js";

let token = "", stream, newSize, queue = Promise.resolve();

async function post(action, body = {}) {
  const headers = { Authorization: `Bearer ${token}` };
  const reply = await fetch(`api/${action}`, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await reply.json();
  byId("unlock").hidden = reply.status !== 401;
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

// Actions run one after another, in the order of the hand that made them.
function act(action) {
  queue = queue.then(action).then(() => "", (error) => error.message).then((text) => (byId("problem").textContent = text));
}

// A slider with a field beside it, in which any size can be typed.
function sizeControl({ least, most, step, first }, unit, onChange = () => {}) {
  const slider = make("input", { type: "range", ariaLabel: "Size", min: least, max: most, step });
  const field = make("input", { type: "number", ariaLabel: "Size as a number", step: "any" });
  const control = make("div", { className: "row size" }, slider, field, make("span", { className: "dim" }, unit));
  control.show = (value) => (slider.value = field.value = value);
  control.size = () => field.valueAsNumber;
  slider.oninput = () => (field.value = slider.value);
  slider.onchange = field.onchange = () => onChange(control.show(control.size()));
  control.show(first);
  return control;
}

const chosenOffer = () => stream.offers[byId("kind").selectedIndex];
const chosenChannels = () => [...byId("channels").querySelectorAll('[aria-pressed="true"]:not([hidden])')].map((chip) => chip.textContent);

function unitsOf(channels) {
  return [...new Set(stream.channels.filter(([name]) => channels.includes(name)).map(([, unit]) => unit))];
}

function showNewSize() {
  const { size } = chosenOffer(), channels = chosenChannels();
  newSize = size && sizeControl(size, size.unit);
  if (size?.unit === null) {
    const reach = Math.max(0, ...stream.reaches.filter((_, index) => channels.includes(stream.channels[index][0]))) || 1;
    const scaled = Object.fromEntries(["least", "most", "step", "first"].map((key) => [key, +(size[key] * reach).toPrecision(3)]));
    newSize = sizeControl(scaled, unitsOf(channels).join(" or "));
  }
  byId("new-size").replaceChildren(newSize ?? "");
}

function chooseKind() {
  const { step, channels } = chosenOffer(), chips = [...byId("channels").children];
  byId("channels").hidden = "target" in step;
  for (const chip of chips) chip.hidden = !channels.includes(chip.textContent);
  if (!chosenChannels().length) chips.find((chip) => !chip.hidden).ariaPressed = "true";
  showNewSize();
}

function newAttack() {
  const { step, size } = chosenOffer(), channels = chosenChannels();
  const settings = { target: channels.map((channel) => `${stream.name}.${channel}`), ...step };
  if (!settings.target.length) throw new Error("Choose at least one channel.");
  if (size?.unit === null && unitsOf(channels).length > 1) {
    throw new Error("One size cannot fit channels of different units. Start an attack for each unit.");
  }
  return size ? { ...settings, [size.setting]: newSize.size() } : settings;
}

// Rows are kept from one poll to the next, so that a slider stays under the hand that holds it.
export function showRunning(attacks) {
  const list = byId("running"), rows = new Map([...list.children].map((row) => [row.dataset.name, row]));
  for (const { name, title, size, value } of attacks) {
    const row = rows.get(name) ?? list.appendChild(runningRow(name, size));
    rows.delete(name);
    row.querySelector("span").textContent = title;
    if (size && row.value !== value) row.lastChild.show((row.value = value));
  }
  for (const ended of rows.values()) ended.remove();
}

function runningRow(name, size) {
  const stop = make("button", { onclick: () => act(() => post("stop", { name })) }, "Stop");
  const row = make("li", {}, make("div", { className: "row" }, make("span"), stop));
  if (size) row.append(sizeControl(size, size.unit, (value) => act(() => post("resize", { name, size: value }))));
  row.dataset.name = name;
  return row;
}

// One row for a plant: a menu of its sources if it has several, and each button with a menu of its choices if it has several.
function plantRow({ sources, buttons }) {
  const menu = (names, ariaLabel) => make("select", { ariaLabel, hidden: names.length < 2 }, ...names.map((name) => new Option(name)));
  const source = menu(sources, "Source");
  const parts = buttons.flatMap(({ button, choices }) => {
    const choice = menu(Object.keys(choices), "Event");
    const step = () => ({ ...Object.values(choices)[choice.selectedIndex], source: sources[source.selectedIndex] });
    return [choice, make("button", { onclick: () => act(() => post("start", step())) }, button)];
  });
  return make("div", { className: "row" }, source, ...parts);
}

export function showPlantControls(controls) {
  if (!byId("plant-controls").hidden || !controls.length) return;
  byId("plant-controls").append(make("h2", {}, "Plant"), ...controls.map(plantRow));
  byId("plant-controls").hidden = false;
}

async function saveDrill() {
  const href = URL.createObjectURL(new Blob([(await post("save")).drill], { type: "application/yaml" }));
  make("a", { href, download: "operator.yaml" }).click();
}

// Only the server can say whether a token is right.
function tryToken(text) {
  token = text;
  sessionStorage.setItem("token", token);
  if (token) act(() => post("check"));
  else byId("unlock").hidden = false;
}

function takeTokenFromAddress() {
  tryToken(location.hash.slice(1) || sessionStorage.getItem("token") || "");
  history.replaceState(null, "", location.pathname); // off the screen, which may be on a wall
}

export function setUpControls() {
  takeTokenFromAddress();
  addEventListener("hashchange", takeTokenFromAddress);
  byId("unlock").onsubmit = (event) => {
    event.preventDefault();
    tryToken(byId("token").value.trim());
  };
  byId("start").onclick = () => act(() => post("start", newAttack()));
  byId("save").onclick = () => act(saveDrill);
  byId("kind").onchange = chooseKind;
}

// A new attack's target is the stream whose traces are shown.
export function aimControls(newStream) {
  stream = newStream;
  byId("attack-on").textContent = `on ${stream.name}`;
  offer(byId("kind"), stream.offers.map(({ label }) => [label, label]));
  byId("channels").replaceChildren(...stream.channels.map(([name]) => {
    const chip = make("button", { ariaPressed: String(stream.attacked_first.includes(name)) }, name);
    chip.onclick = () => {
      chip.ariaPressed = String(chip.ariaPressed !== "true");
      if (chosenOffer().size?.unit === null) showNewSize();
    };
    return chip;
  }));
  chooseKind();
}
