// Plotly reads some markup in names, so no name from the bench is ever given to it.

// No detector is drawn in green, amber or red, since those mean good and bad.
const COLOURS = ["#6f9bff", "#c792ea", "#26bcd1", "#9aa7b8", "#f07fc4", "#b8a48c"];
export const colourOf = (index) => COLOURS[index % COLOURS.length];
const CLEAN = "#5aa9ff", ATTACKED = "#ff6b5e", EVENT = "#f0b42924", ATTACK = "#ff6b5e24";

function draw(element, traces, range, { y = {}, bands = [], timeAxis = false }) {
  const rem = parseFloat(getComputedStyle(document.documentElement).fontSize);
  const axis = { gridcolor: "#8b99ab26", zeroline: false, fixedrange: true };
  const ink = getComputedStyle(element).getPropertyValue("--dim");
  const shapes = bands.map(([x0, x1, fillcolor]) => (
    { type: "rect", x0, x1, y0: 0, y1: 1, yref: "paper", fillcolor, line: { width: 0 }, layer: "below" }));
  const layout = {
    width: element.clientWidth,
    height: element.clientHeight,
    margin: { l: 4.2 * rem, r: 0.6 * rem, t: 0.6 * rem, b: (timeAxis ? 1.5 : 0.3) * rem },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: ink, size: 0.88 * rem, family: "system-ui, sans-serif" },
    showlegend: false,
    shapes,
    xaxis: { ...axis, range, showticklabels: timeAxis, ticksuffix: " s" },
    yaxis: { ...axis, nticks: 4, ...y },
  };
  if (!layout.width || !layout.height) return;
  const lines = traces.map((trace) => ({ mode: "lines", ...trace, line: { width: 0.14 * rem, ...trace.line } }));
  Plotly.react(element, lines, layout, { staticPlot: true });
}

// The stretches of time in which `holds` is true of the samples.
function stretches(samples, holds, colour) {
  const bands = [];
  samples.forEach((sample, index) => {
    if (!holds(sample)) return;
    if (index === 0 || !holds(samples[index - 1])) bands.push([sample.at, sample.at, colour]);
    bands.at(-1)[1] = samples[index + 1]?.at ?? sample.at;
  });
  return bands;
}

// Each of `scores` is a time, each detector's figures, and whether an attack was on. `lines` are [figure, dash] pairs.
export function drawScores(element, scores, detectors, range, { lines, tickformat = "", timeAxis = false }) {
  const x = scores.map(([at]) => at);
  const traces = detectors.flatMap((detector, index) => lines.map(([figure, dash]) => ({
    x,
    y: scores.map(([, all]) => all[detector.name][figure]),
    line: { color: colourOf(index), dash },
  })));
  const bands = stretches(scores.map(([at, , isAttacked]) => ({ at, isAttacked })), (one) => one.isAttacked, ATTACK);
  draw(element, traces.reverse(), range, { y: { range: [-0.06, 1.06], tickvals: [0, 0.5, 1], tickformat }, bands, timeAxis });
}

// What the detector gets is drawn solid, so a dropped or silent sensor leaves a gap. Under an attack the clean twin is dotted.
export function drawChannel(element, samples, column, period_s, range, timeAxis) {
  const spaced = samples.flatMap((one, index) => (one.at - samples[index - 1]?.at > 2.5 * period_s + 0.2 ? [null, one] : [one]));
  const line = (value, style) => ({ x: spaced.map((one) => one?.at ?? null), y: spaced.map((one) => one && value(one)), line: style });
  const traces = [
    line((one) => (one.touched[column] ? one.clean[column] : null), { color: `${CLEAN}90`, dash: "dot", width: 1 }),
    line((one) => (one.touched[column] ? one.seen[column] : null), { color: ATTACKED }),
    line((one) => (one.touched[column] ? null : one.clean[column]), { color: CLEAN }),
  ];
  const bands = [
    ...stretches(samples, (sample) => sample.inEvent, EVENT),
    ...stretches(samples, (sample) => sample.touched[column], ATTACK),
  ];
  draw(element, traces, range, { bands, timeAxis });
}
