// The windows panel: a picture of the last two pooled axes, a strip for any other, and one window picked out.

import { byId, html, put, slider, times } from "./dom.js";
import { Grid, patterns } from "./grid.js";

const LEGEND = {
  input: "input",
  taps: "this window",
  padding: "padding",
  overhang: "overhang",
  unread: "unread",
  dropped: "dropped window",
  squeezed: "not to scale",
};

function cellsOf({ name }, { first, cells, step }) {
  if (cells < 2) return `${name} ${first ?? "none"}`;
  return `${name} ${first} to ${first + (cells - 1) * step}${step > 1 ? ` in steps of ${step}` : ""}`;
}

function describe({ axes, divisor }, windowOf) {
  const windows = axes.map(windowOf);
  const factors = typeof divisor === "string" ? times(windows.map((window) => window.divisor)) : divisor;
  const reads = axes.map((axis) => cellsOf(axis, windowOf(axis))).join(", ");
  return `Output [${windows.map(({ index }) => index).join(", ")}] reads ${reads}${factors ? `; it divides by ${factors}` : ""}.`;
}

export function showWindows(resolved) {
  const { axes } = resolved;
  if (axes.some(({ windows }) => !windows.length)) {
    const why = resolved.reduction === "unpool" ? "each cell goes where its index says" : "the output is empty";
    put(byId("windows"), html("p", { class: "hint" }, `There are no windows: ${why}.`));
    return;
  }
  const picked = new Map(axes.map((axis) => [axis, 0]));
  const windowOf = (axis) => axis.windows[picked.get(axis)];
  const reading = html("p", { id: "reading", role: "status" });
  const highlight = () => {
    for (const picture of pictures) picture.highlight(windowOf);
    reading.textContent = describe(resolved, windowOf);
  };
  const pick = (axis, position) => {
    if (picked.get(axis) === position) return;
    picked.set(axis, position);
    sliders[axes.indexOf(axis)].set(position);
    highlight();
  };
  const sliders = axes.map((axis) =>
    slider(
      `Window on ${axis.name}`,
      axis.windows.length,
      0,
      (at) => pick(axis, at),
      (at) => `${axis.windows[at].index}`,
    ),
  );
  const pictures = [
    ...axes.slice(0, -2).map((axis) => new Grid(null, axis, pick)),
    new Grid(axes.at(-2), axes.at(-1), pick),
  ];
  highlight();

  const legend = Object.entries(LEGEND)
    .filter(([kind]) => pictures.some((picture) => picture.element.querySelector(`.${kind}`)))
    .map(([kind, text]) => html("li", { class: kind }, text));
  const partial = axes.some((axis) => !axis.windows_complete || !axis.unread.complete);
  put(
    byId("windows"),
    patterns(),
    pictures.map(({ element }) => element),
    html("ul", { class: "legend" }, legend),
    html("div", { class: "sliders" }, sliders),
    reading,
    partial && html("p", { class: "hint" }, "On a long axis, not every window and unread cell is marked."),
  );
}
