// The one output cell that all pictures light, and the window that it reads.

import { clamp } from "./dom.js";

const watchers = new Map();
let axes = [];

/** The chosen cell's index on each pooled axis. */
export let chosen = [];

/** The choice stays where it is, as far as the new output reaches. */
export function chooseAmong(resolved) {
  axes = resolved.axes;
  watchers.clear();
  chosen = axes.map(({ out }, at) => clamp(chosen[at] ?? 0, out));
}

/** `indices` are for the last pooled axes, unless `first` says where they start. */
export function choose(indices, first = axes.length - indices.length) {
  const next = axes.map(({ out }, at) => clamp(indices[at - first] ?? chosen[at], out));
  if (`${next}` === `${chosen}`) return;
  chosen = next;
  for (const show of watchers.values()) show();
}

/** Calls `show` now and whenever the choice changes, in place of the panel's earlier one. */
export function watch(panel, show) {
  watchers.set(panel, show);
  show();
}

/** A keydown listener that moves the choice over the last two axes. */
export function moveByKey(event) {
  const steps = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  const step = { ...steps, Home: [0, -Infinity], End: [0, Infinity] }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  event.preventDefault();
  choose(chosen.slice(-2).map((index, at, all) => index + step.at(at - all.length)));
}

function tapsOf({ adaptive, size, out, kernel, stride, dilation, pad_before }, index) {
  if (!adaptive) return { start: index * stride - pad_before, step: dilation, taps: kernel };
  const [at, cells, count] = [index, size, out].map(BigInt); // their products can pass 2^53
  const [start, stop] = [(at * cells) / count, ((at + 1n) * cells + count - 1n) / count].map(Number);
  return { start, step: 1, taps: stop - start };
}

/** A window as the API gives it, which on a long axis lists only those at the ends. */
export function windowAt(axis, index, divisor = null) {
  const { start, step, taps } = tapsOf(axis, index);
  const before = (position) => clamp(Math.ceil((position - start) / step), taps + 1);
  const cells = before(axis.size) - before(0);
  const counted = { real: cells, padded: before(axis.size + axis.pad_after) }[divisor] ?? null;
  return { index, start, step, taps, first: cells ? start + before(0) * step : null, cells, divisor: counted };
}

export const reads = ({ start, step, taps }, cell) =>
  cell >= start && cell < start + taps * step && (cell - start) % step === 0;

/** The index of the window whose middle is nearest to a cell. It may lie beyond the ends. */
export function nearestWindow({ adaptive, size, out, kernel, stride, dilation, pad_before }, cell) {
  if (adaptive) return Math.floor(((cell + 0.5) * out) / size);
  return Math.round((cell + pad_before - ((kernel - 1) * dilation) / 2) / stride);
}
