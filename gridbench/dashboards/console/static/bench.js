// Reads from the bench, and knows how fresh its news is.

const STALE_AFTER_S = 2;
const POLL_TIMEOUT_MS = 10000;

const pageTime_s = () => performance.now() / 1000;
let latest = { run: "", elapsed_s: -1, now_s: 0 };
let heardAt_s = pageTime_s();
let movedAt_s = pageTime_s();

export async function get(path, query = {}) {
  const reply = await fetch(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });
  if (!reply.ok) throw new Error((await reply.json()).error);
  return reply;
}

export const ask = async (name, query) => (await get(`api/${name}`, query)).json();

export function noteState(state) {
  heardAt_s = pageTime_s();
  if (state.elapsed_s !== latest.elapsed_s || state.is_over) movedAt_s = heardAt_s;
  latest = state;
}

export const silence_s = () => pageTime_s() - movedAt_s;
export const isStale = () => silence_s() > STALE_AFTER_S;

// The present moment in the bench's terms. It goes with each command, so that the bench can refuse a late one.
export const thisMoment = () => ({ run: latest.run, clicked_at: latest.now_s + pageTime_s() - heardAt_s });
