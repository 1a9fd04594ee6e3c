// Where an axis's cells and windows go in a picture. Every position comes from the API's `resolved`.

const HEAD = 14; // cells kept at full size at the start of a long axis
const TAIL = 10; // and at its end
const SQUEEZED = 8; // how many cells' room those between them share
const MOST_LANES = 5;
const END_TAPS = 24; // how many of a dilated window's taps are drawn, from each end

export const ONE_TAP = { start: 0, step: 1, taps: 1 };

export const endOf = (window) => window.start + (window.taps - 1) * window.step + 1;

export const range = (start, stop) => Array.from({ length: Math.max(stop - start, 0) }, (_, i) => start + i);

/** The stretches of cells that a window reads. */
export function runsOf(window) {
  if (window.step === 1) return [[window.start, endOf(window)]];
  const { start, step, taps } = window;
  const drawn = [...range(0, Math.min(taps, END_TAPS)), ...range(Math.max(taps - END_TAPS, END_TAPS), taps)];
  return drawn.map((tap) => [start + tap * step, start + tap * step + 1]);
}

/** Lays an axis out in units of one cell. `at` maps a position to its place. */
export function ruler(axis) {
  const [start, padded] = [-axis.pad_before, axis.size + axis.pad_after];
  const end = padded + axis.overhang;
  const last = axis.windows.at(-1);
  const dropped = axis.dropped_window === null ? null : { ...last, start: axis.dropped_window };
  const stop = Math.max(end, dropped ? endOf(dropped) : end);
  const long = stop - start > HEAD + SQUEEZED + TAIL + 4;
  const [from, to] = long ? [start + HEAD, stop - TAIL] : [stop, stop];
  const between = (position) => (long ? SQUEEZED * Math.min(Math.max((position - from) / (to - from), 0), 1) : 0);
  const at = (position) => Math.min(position, from) - start + between(position) + Math.max(position - to, 0);
  const cells = [...range(start, Math.min(from, end)), ...range(to, end)];
  return { axis, start, padded, end, dropped, at, cells, squeezed: long && [from, to], length: at(stop) };
}

/** Stacks overlapping windows in lanes, and leaves out those that find no lane or would be too thin to see. */
export function lanesOf({ axis, dropped, at }) {
  const ends = [];
  const bars = [];
  for (const window of [...axis.windows, dropped].filter(Boolean)) {
    let lane = ends.findIndex((end) => end <= window.start);
    if (lane < 0) lane = ends.length;
    const needed = window === dropped || window === axis.windows.at(-1);
    if (!needed && (lane >= MOST_LANES || at(endOf(window)) - at(window.start) < 0.6)) continue;
    ends[lane] = endOf(window);
    bars.push({ window, lane });
  }
  return { bars, count: ends.length };
}
