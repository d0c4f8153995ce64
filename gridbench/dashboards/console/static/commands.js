// Sends the operator's commands. The token comes in the address's fragment, which a browser never sends anywhere.

import { isStale, thisMoment } from "./bench.js";
import { byId, make, onPress } from "./dom.js";

const ANSWER_TIMEOUT_MS = 30000;
const NOT_SENT = "The bench is paused or cannot be reached, so nothing was sent.";
const NO_ANSWER = "The bench did not answer. The event log will show whether it had the command in time.";

let token = "";
let queue = Promise.resolve();

export function showProblem(text) {
  byId("problem").textContent = text;
}

async function post(action, body, moment) {
  const request = {
    method: "POST",
    headers: { Authorization: `Bearer ${token.replace(/[^ -~]/g, "?")}` }, // a header takes only ASCII
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(ANSWER_TIMEOUT_MS),
  };
  const reply = await fetch(`api/${action}?${new URLSearchParams(moment)}`, request).catch(() => null);
  if (!reply) throw new Error(NO_ANSWER);
  byId("unlock").hidden = reply.status !== 401;
  const answer = await reply.json();
  if (!reply.ok) throw new Error(answer.error);
  return answer;
}

// Commands go one after another, in the order of the clicks. The result is the last answer, or null after a refusal.
function send(action, bodies, moment) {
  queue = queue.then(async () => {
    try {
      let answer;
      for (const body of bodies) answer = await post(action, body, moment);
      showProblem("");
      return answer;
    } catch (error) {
      showProblem(error.message);
      return null;
    }
  });
  return queue;
}

async function sendNowOrNever(action, bodies) {
  if (!isStale()) return send(action, bodies, thisMoment());
  showProblem(NOT_SENT);
  return null;
}

export const startSteps = (...steps) => sendNowOrNever("start", steps);
export const resizeAttack = (name, size) => sendNowOrNever("resize", [{ name, size }]);
export const stopAttack = (name) => send("stop", [{ name }], thisMoment());

async function saveDrill() {
  const answer = await send("save", [{}], {});
  if (!answer) return;
  const href = URL.createObjectURL(new Blob([answer.drill], { type: "application/yaml" }));
  make("a", { href, download: "operator.yaml" }).click();
}

// Only the server can say whether a token is right.
function tryToken(text) {
  token = text;
  sessionStorage.setItem("token", token);
  if (token) send("check", [{}], {});
  else byId("unlock").hidden = false;
}

function takeTokenFromAddress() {
  tryToken(location.hash.slice(1) || sessionStorage.getItem("token") || "");
  history.replaceState(null, "", location.pathname); // off the screen, which may be on a wall
}

export function setUpCommands() {
  takeTokenFromAddress();
  addEventListener("hashchange", takeTokenFromAddress);
  byId("unlock").onsubmit = (event) => {
    event.preventDefault();
    tryToken(byId("token").value.trim());
  };
  onPress(byId("save"), saveDrill);
}
