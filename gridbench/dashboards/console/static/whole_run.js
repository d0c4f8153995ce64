// The whole run, as `whole_run.py` packs it. It stays in the page, since the server ends with its run.

const orNull = (value) => (Number.isNaN(value) ? null : value);
const negated = (value) => orNull(-value);

// The bins of one row in which anything came, each with its time and its columns.
function binsOf({ bin_s, shape: [rows, bins, columns], values }, row) {
  const all = Array.from({ length: row < rows ? bins : 0 }, (_, bin) => {
    const first = (row * bins + bin) * columns;
    return { at: (bin + 0.5) * bin_s, maxima: [...values.subarray(first, first + columns)] };
  });
  return all.filter(({ maxima }) => !Number.isNaN(maxima.at(-1)));
}

function unpacked(packed) {
  const text = atob(packed.maxima);
  const bytes = new Uint8Array(text.length).map((_, place) => text.charCodeAt(place));
  return { ...packed, maxima: null, values: new Float32Array(bytes.buffer) };
}

export class WholeRun {
  #groups;
  #scores;

  constructor({ samples, scores }) {
    this.#groups = samples.map(unpacked);
    this.#scores = unpacked(scores);
  }

  // Each bin gives two samples, its lowest and its highest readings, so that no spike is lost.
  samples(stream) {
    const group = this.#groups.findLast(({ streams }) => streams.includes(stream));
    if (!group) return null;
    const channels = (group.shape[2] - 1) / 5;
    const samples = binsOf(group, group.streams.indexOf(stream)).flatMap(({ at, maxima }) => {
      const [cleanLow, cleanHigh, seenLow, seenHigh, touched] = [0, 1, 2, 3, 4].map((part) => (
        maxima.slice(part * channels, (part + 1) * channels)));
      const common = { at, touched, inEvent: maxima.at(-1) > 0 };
      return [
        { ...common, clean: cleanLow.map(negated), seen: seenLow.map(negated) },
        { ...common, clean: cleanHigh.map(orNull), seen: seenHigh.map(orNull) },
      ];
    });
    return { samples, bin_s: group.bin_s };
  }

  // In the form in which the bench sends them while it runs.
  scores(detectors) {
    const rows = detectors.map((_, row) => binsOf(this.#scores, row));
    return (rows[0] ?? []).map(({ at, maxima }, bin) => {
      const figures = detectors.map(({ name }, row) => {
        const [lead, wrong, wrongClean] = rows[row][bin].maxima;
        return [name, [negated(lead), orNull(wrong), orNull(wrongClean)]];
      });
      return [at, Object.fromEntries(figures), maxima.at(-1) > 0];
    });
  }
}
