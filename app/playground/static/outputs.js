// The output as a grid of cells. Pointing at one, tapping it or moving the focus to it chooses it.

import { choose, chosen, moveByKey } from "./choice.js";
import { html, pointing, times } from "./dom.js";
import { range } from "./ruler.js";

const [HEAD, TAIL] = [10, 5]; // cells kept at the ends of a long axis
const MOST_LABELLED = 100; // a larger index does not fit over a cell

/** The stretch of indices that each row or column stands for. One in the middle of a long axis holds many. */
function stretches(count) {
  const single = (start, stop) => range(start, stop).map((index) => [index, index + 1]);
  if (count <= HEAD + TAIL + 1) return single(0, count);
  return [...single(0, HEAD), [HEAD, count - TAIL], ...single(count - TAIL, count)];
}

const isGap = ([from, to]) => to - from > 1;
const holds = ([from, to], index) => from <= index && index < to;
const heading = (scope, stretch) =>
  html("th", { scope }, isGap(stretch) ? "…" : stretch[0] < MOST_LABELLED && `${stretch[0]}`);

/** Of the last two pooled axes. The table's `highlight` shows the choice. */
export function outputGrid(axes) {
  const lines = axes.slice(-2).map(({ out }) => stretches(out));
  const places = new Map();
  const cell = (place) => {
    const isChosen = () => place.every((stretch, at) => holds(stretch, chosen.at(at - place.length)));
    const pick = () => isChosen() || choose(place.map(([from]) => from));
    const name = place.map(([from, to]) => (isGap([from, to]) ? `${from} to ${to - 1}` : from)).join(", ");
    const kind = place.some(isGap) ? "gap" : "";
    const element = html("td", { class: kind, "aria-label": `Output ${name}`, focus: pick, ...pointing(pick) });
    places.set(element, isChosen);
    return element;
  };
  const [columns, rows] = lines.toReversed();
  const row = (...before) =>
    html(
      "tr",
      {},
      before.map((stretch) => heading("row", stretch)),
      columns.map((column) => cell([...before, column])),
    );
  const table = html(
    "table",
    { class: "outputs", role: "grid", keydown: moveByKey },
    html("caption", {}, html("strong", {}, "Output"), ` ${times(axes.map(({ out }) => out))}`),
    html(
      "tr",
      {},
      rows && html("th"),
      columns.map((column) => heading("col", column)),
    ),
    rows ? rows.map((each) => row(each)) : row(),
  );
  table.style.setProperty("--cells", Math.max(columns.length, rows?.length ?? 1) + 1);
  table.highlight = () => {
    const hasFocus = table.contains(document.activeElement);
    for (const [element, isChosen] of places) {
      element.ariaSelected = isChosen();
      element.tabIndex = isChosen() ? 0 : -1;
    }
    if (hasFocus) table.querySelector("[aria-selected=true]").focus({ preventScroll: true });
  };
  return table;
}
