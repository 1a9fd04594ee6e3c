// The picture of one axis, or of two against each other.

import { put, svg } from "./dom.js";
import { endOf, lanesOf, ruler, runsOf } from "./ruler.js";

const ROOM = { width: 560, height: 400, cell: 32 };
const LANE = 7;
const DIGIT = 6.5; // the width of one in a label
const ONE_ROW = { size: 1, pad_before: 0, pad_after: 0, overhang: 0, dropped_window: null, windows: [], unread: { ranges: [] } };

const hatch = (id, angle) =>
  svg(
    "pattern",
    { id, width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: `rotate(${angle})` },
    svg("rect", { width: 6, height: 6 }),
    svg("path", { d: "M3 0V6" }),
  );

export const patterns = () =>
  svg("svg", { class: "patterns", "aria-hidden": true }, hatch("padding", 45), hatch("overhang", -45), hatch("unread", 90));

/** Some cells' numbers: both ends, then as many others as keep `gap` apart. */
function labelled({ axis, cells, at }, gap) {
  const kept = [];
  for (const cell of [0, axis.size - 1, ...cells.filter((each) => each > 0 && each < axis.size)]) {
    if (kept.every((other) => Math.abs(at(other) - at(cell)) >= gap)) kept.push(cell);
  }
  return kept;
}

/** `onPoint` gets an axis and the position in its `windows` of the one under the pointer. */
export function grid(rowAxis, columnAxis, onPoint) {
  const [rows, columns] = [ruler(rowAxis ?? ONE_ROW), ruler(columnAxis)];
  const cell = Math.floor(Math.min(ROOM.cell, ROOM.width / columns.length, ROOM.height / rows.length));
  const [rowLanes, columnLanes] = [lanesOf(rows), lanesOf(columns)];
  const labelWidth = ({ axis }) => `${axis.size - 1}`.length * DIGIT;
  const [left, top] = [rowLanes.count * LANE + 4, columnLanes.count * LANE + 4];
  const [x, y] = [(at) => left + columns.at(at) * cell, (at) => top + rows.at(at) * cell];
  const [allRows, allColumns] = [rows, columns].map(({ start, end }) => [start, end]);
  const [inputRows, inputColumns] = [rows, columns].map(({ axis }) => [0, axis.size]);

  const box = (kind, [y0, y1], [x0, x1]) =>
    svg("rect", { class: kind, x: x(x0), y: y(y0), width: x(x1) - x(x0), height: y(y1) - y(y0) });
  const edges = ({ cells }) => [...new Set(cells.flatMap((each) => [each, each + 1]))];
  const lines = [
    ...edges(columns).map((at) => `M${x(at)} ${y(rows.start)}V${y(rows.end)}`),
    ...edges(rows).map((at) => `M${x(columns.start)} ${y(at)}H${x(columns.end)}`),
  ];
  const bars = new Map();
  const bar = (line, across, { window, lane }) => {
    const place = across ? x : y;
    const [from, to, side] = [place(window.start) + 2, place(endOf(window)) - 2, (across ? top : left) - (lane + 1) * LANE];
    const d = across ? `M${from} ${side}H${to}` : `M${side} ${from}V${to}`;
    return bars.set(window, svg("path", { class: window === line.dropped ? "bar dropped" : "bar", d })).get(window);
  };
  const label = (kind, text, at) => svg("text", { class: kind, ...at }, `${text}`);
  const [right, bottom] = [left + columns.length * cell + 6, top + rows.length * cell + 14];
  const [width, height] = [right + Math.max(labelWidth(rows), labelWidth(columns) / 2) + 22, bottom + 20];

  const chosen = svg("g");
  const both = [rowAxis, columnAxis].filter(Boolean);
  const description = both.map(({ name, size, out }) => `${name}: ${out} over ${size} cells`);
  const element = svg(
    "svg",
    { class: "grid", viewBox: `0 0 ${width} ${height}`, width, role: "img", "aria-label": `Windows on ${description.join(", ")}` },
    both.some((axis) => axis.overhang) && box("overhang", allRows, allColumns),
    both.some((axis) => axis.pad_before || axis.pad_after) &&
      box("padding", [rows.start, rows.padded], [columns.start, columns.padded]),
    box("input", inputRows, inputColumns),
    rows.axis.unread.ranges.map((unread) => box("unread", unread, inputColumns)),
    columns.axis.unread.ranges.map((unread) => box("unread", inputRows, unread)),
    rows.squeezed && box("squeezed", rows.squeezed, allColumns),
    columns.squeezed && box("squeezed", allRows, columns.squeezed),
    svg("path", { class: "lines", d: lines.join("") }),
    box("outline", inputRows, inputColumns),
    rowLanes.bars.map((each) => bar(rows, false, each)),
    columnLanes.bars.map((each) => bar(columns, true, each)),
    labelled(columns, (labelWidth(columns) + 8) / cell).map((at) => label("middle", at, { x: x(at + 0.5), y: bottom })),
    columns.squeezed && label("middle", "⋯", { x: (x(columns.squeezed[0]) + x(columns.squeezed[1])) / 2, y: bottom }),
    rows.squeezed && label("", "⋮", { x: right, y: (y(rows.squeezed[0]) + y(rows.squeezed[1])) / 2 + 4 }),
    label("middle name", columnAxis.name, { x: (left + right) / 2, y: bottom + 16 }),
    rowAxis && labelled(rows, 16 / cell).map((at) => label("", at, { x: right, y: y(at + 0.5) + 4 })),
    rowAxis && label("name", rowAxis.name, { x: right + labelWidth(rows) + 8, y: (top + bottom) / 2 }),
    chosen,
  );

  element.addEventListener("pointermove", (event) => {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(element.getScreenCTM().inverse());
    const nearest = ({ windows }, place, target) => {
      const distances = windows.map((window) => Math.abs(place(window.start) + place(endOf(window)) - 2 * target));
      return distances.indexOf(Math.min(...distances));
    };
    if (rowAxis) onPoint(rowAxis, nearest(rowAxis, y, point.y));
    onPoint(columnAxis, nearest(columnAxis, x, point.x));
  });

  /** `windowOf` gives the window to pick out on an axis. */
  element.highlight = (windowOf) => {
    const [down, across] = [rowAxis ? windowOf(rowAxis) : { start: 0, step: 1, taps: 1 }, windowOf(columnAxis)];
    for (const [window, path] of bars) path.classList.toggle("chosen", window === down || window === across);
    put(
      chosen,
      runsOf(down).map((run) => runsOf(across).map((other) => box("taps", run, other))),
      box("window", [down.start, endOf(down)], [across.start, endOf(across)]),
    );
  };
  return element;
}
