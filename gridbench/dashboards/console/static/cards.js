// A card for each detector: over the last few seconds while the bench runs, and over the whole run at its end.

import { colourOf } from "./charts.js";
import { byId, fill, make, setText } from "./dom.js";
import { label, percent } from "./words.js";

const TOO_WRONG = 0.05;
const WHAT_ACCURACY_IS = "An external device reads only the attacked values, so without a clean pass it has no SOP. "
  + "Its accuracy is the share of samples on which its output is right.";

// A fact is a term, its text and its colour.
const badIf = (isBad) => (isBad ? "bad" : "");

function presentFacts({ scores, stream, streams_affected }) {
  const verdict = scores.availability != null && !scores.seen ? "no verdict" : label(scores.seen);
  const expected = scores.truth ?? scores.clean;
  const isWrong = !scores.seen || (expected != null && scores.seen !== expected);
  const facts = [["Verdict", verdict, badIf(isWrong)], ["True class", label(scores.truth)]];
  if (stream) facts.unshift(["Worst stream", stream], ["Streams affected", streams_affected]);
  if (scores.unarmed) facts.push(["Verdict if attacked", label(scores.unarmed), "dim"]);
  return facts;
}

function wholeRunFacts({ scores, trips }) {
  if (!trips) {
    return [
      ["Events detected", scores.events ? `${scores.detected} of ${scores.events}` : "–", badIf(scores.missed_events)],
      ["False alarms", String(scores.false_alarms ?? "–"), badIf(scores.false_alarms)],
    ];
  }
  return [
    ["Trips in time", trips.due ? `${trips.in_time} of ${trips.due}` : "none due", badIf(trips.missed || trips.late)],
    ["Unwanted trips", String(trips.unwanted ?? "–"), badIf(trips.unwanted)],
    ["Longest operate time", trips.greatest_s == null ? "–" : `${trips.greatest_s.toFixed(2)} s`],
  ];
}

function errorFacts({ scores, lead }) {
  const fact = (term, share) => [term, percent(share), badIf(share > TOO_WRONG)];
  const facts = [fact("Error rate", scores.misclassification)];
  if (lead.name !== "Accuracy") facts.push(fact("Error rate, clean", scores.misclassification_clean));
  if (scores.availability != null && scores.availability < 1) facts.push(["Availability", percent(scores.availability), "bad"]);
  return facts;
}

function certifiedFacts({ scores }, { certify, is_guarded }) {
  const facts = [];
  if (certify.losses) facts.push([`Certified, ${certify.losses} lost`, percent(scores.certified_losses)]);
  if (certify.change) facts.push([`Certified, ±${certify.change}`, percent(scores.certified_change)]);
  if (scores.suspect) facts.push(["Suspect", scores.suspect, "suspect"]);
  else if (is_guarded) facts.push(["Certified", percent(scores.certified_liars)]);
  return facts;
}

function pickupFacts({ should_alarm }) {
  if (!should_alarm) return [];
  const limits = ["below", "above"].filter((side) => side in should_alarm).map((side) => `${side} ${should_alarm[side]}`);
  return [["Should alarm", `${should_alarm.channel} ${limits.join(" or ")}`]];
}

function factsOf(card, detector) {
  const facts = "seen" in card.scores ? presentFacts(card) : wholeRunFacts(card);
  facts.push(...errorFacts(card), ...certifiedFacts(card, detector), ...pickupFacts(detector));
  if (card.is_out_of_range) facts.push(["Inputs", "outside training range", "warn"]);
  if (card.has_failed_attack) facts.push(["Attack", "failed, so not tested", "warn"]);
  return facts;
}

function cardOf(detector, card, index) {
  const { lead } = card;
  const figure = lead.name === "SOP" ? lead.value?.toFixed(2) ?? "–" : percent(lead.value);
  const rows = factsOf(card, detector).map(([term, text, className = ""]) => (
    make("div", {}, make("dt", {}, term), make("dd", { className }, text))));
  const element = make("div", { className: "detector" },
    make("h2", {}, detector.name),
    make("span", { className: "dim" }, lead.name),
    make("span", { className: `lead ${lead.tone}` }, figure),
    make("span", { className: "dim about", title: detector.about }, detector.about),
    make("dl", {}, ...rows));
  element.dataset.name = detector.name;
  element.style.setProperty("--colour", colourOf(index));
  return element;
}

export function showCards({ detectors, meanings }, cards) {
  const shown = detectors.map(({ name }) => cards[name]);
  fill(byId("detectors"), shown, () => detectors.map((detector, index) => cardOf(detector, shown[index], index)));
  const leads = [...new Set(shown.map(({ lead }) => lead.name))];
  const explained = leads.map((name) => meanings[name] ?? WHAT_ACCURACY_IS).join(" ");
  setText(byId("meaning"), explained || "This bench has no detector. Name one under “detectors” in a bench file to see its scores.");
  setText(byId("lead-title"), leads.join(" or "));
  if (shown.some(({ stream }) => stream)) setText(byId("lead-window"), "of the worst stream, over a 3 s window");
}
