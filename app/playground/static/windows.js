// The windows panel: a picture of the last two pooled axes, a strip for any other, and the output.

import { choose, chosen, watch, windowAt } from "./choice.js";
import { byId, html, put, slider, times } from "./dom.js";
import { Grid, patterns } from "./grid.js";
import { outputGrid } from "./outputs.js";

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
  const windowOf = (axis) => windowAt(axis, chosen[axes.indexOf(axis)], resolved.divisor);
  const pick = (axis, index) => choose([index], axes.indexOf(axis));
  const reading = html("p", { id: "reading", role: "status" });
  const sliders = axes.map((axis) => slider(`Window on ${axis.name}`, axis.out, 0, (index) => pick(axis, index)));
  const pictures = [
    ...axes.slice(0, -2).map((axis) => new Grid(null, axis, pick)),
    new Grid(axes.at(-2), axes.at(-1), pick),
  ];
  const outputs = outputGrid(axes);
  watch("windows", () => {
    for (const picture of [...pictures, outputs]) picture.highlight(windowOf);
    sliders.forEach((each, at) => each.set(chosen[at]));
    reading.textContent = describe(resolved, windowOf);
  });

  const legend = Object.entries(LEGEND)
    .filter(([kind]) => pictures.some((picture) => picture.element.querySelector(`.${kind}`)))
    .map(([kind, text]) => html("li", { class: kind }, text));
  const partial = axes.some((axis) => !axis.windows_complete || !axis.unread.complete);
  put(
    byId("windows"),
    patterns(),
    pictures.map(({ element }) => element),
    html("ul", { class: "legend" }, legend),
    html("div", { class: "chooser" }, outputs, html("div", {}, reading, sliders)),
    partial && html("p", { class: "hint" }, "On a long axis, not every window and unread cell is marked."),
  );
}
