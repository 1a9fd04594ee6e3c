// The picture of one axis, or of two against each other.

import { pointing, put, svg } from "./dom.js";
import { endOf, lanesOf, ONE_TAP, ruler, runsOf } from "./ruler.js";

const ROOM = { width: 560, height: 400, cell: 32 };
const LANE = 7;
const DIGIT = 6.5; // the width of one in a label
const ONE_ROW = {
  size: 1,
  pad_before: 0,
  pad_after: 0,
  overhang: 0,
  dropped_window: null,
  windows: [],
  unread: { ranges: [] },
};

const hatch = (id, angle) =>
  svg(
    "pattern",
    { id, width: 6, height: 6, patternUnits: "userSpaceOnUse", patternTransform: `rotate(${angle})` },
    svg("rect", { width: 6, height: 6 }),
    svg("path", { d: "M3 0V6" }),
  );

export const patterns = () =>
  svg(
    "svg",
    { class: "patterns", "aria-hidden": true },
    hatch("padding", 45),
    hatch("overhang", -45),
    hatch("unread", 90),
  );

/** Some cells' numbers: both ends, then as many others as keep `gap` apart. */
function labelled({ axis, cells, at }, gap) {
  const kept = [];
  for (const cell of [0, axis.size - 1, ...cells.filter((each) => each > 0 && each < axis.size)]) {
    if (kept.every((other) => Math.abs(at(other) - at(cell)) >= gap)) kept.push(cell);
  }
  return kept;
}

const labelWidth = ({ axis }) => `${axis.size - 1}`.length * DIGIT;

export class Grid {
  #bars = [];
  #chosen = svg("g");

  /** `onPoint` gets an axis and the index of its window that is under the pointer. */
  constructor(rowAxis, columnAxis, onPoint) {
    const [rows, columns] = [ruler(rowAxis ?? ONE_ROW), ruler(columnAxis)];
    const cell = Math.floor(Math.min(ROOM.cell, ROOM.width / columns.length, ROOM.height / rows.length));
    for (const line of [rows, columns]) line.lanes = lanesOf(line);
    const [left, top] = [rows, columns].map(({ lanes }) => lanes.count * LANE + 4);
    rows.place = (position) => top + rows.at(position) * cell;
    columns.place = (position) => left + columns.at(position) * cell;
    const [right, bottom] = [left + columns.length * cell + 6, top + rows.length * cell + 14];
    Object.assign(this, { rows, columns, cell, lines: rowAxis ? [rows, columns] : [columns] });

    const width = right + Math.max(labelWidth(rows), labelWidth(columns) / 2) + 22;
    const summary = this.lines.map(({ axis }) => `${axis.out} over the ${axis.size} cells of ${axis.name}`).join(", ");
    const frame = { viewBox: `0 0 ${width} ${bottom + 20}`, width };
    this.element = svg(
      "svg",
      {
        ...frame,
        class: "grid",
        role: "img",
        "aria-label": `Windows: ${summary}`,
        ...pointing((event) => this.#point(event, onPoint)),
      },
      this.#cells(),
      this.#windowBars(rows, left, (side, from, to) => `M${side} ${from}V${to}`),
      this.#windowBars(columns, top, (side, from, to) => `M${from} ${side}H${to}`),
      this.#labels(columns, labelWidth(columns) + 8, 16, (x, beyond) => ({
        x,
        y: bottom + beyond,
        "text-anchor": "middle",
      })),
      rowAxis && this.#labels(rows, 16, labelWidth(rows) + 8, (y, beyond) => ({ x: right + beyond, y: y + 4 })),
      this.#chosen,
    );
  }

  /** `windowOf` gives the window to pick out on an axis. */
  highlight(windowOf) {
    const [across, down = ONE_TAP] = this.lines.map(({ axis }) => windowOf(axis)).reverse();
    for (const { axis, index, bar } of this.#bars) bar.classList.toggle("chosen", windowOf(axis).index === index);
    const taps = runsOf(down).map((run) => runsOf(across).map((other) => this.#box("taps", run, other)));
    put(this.#chosen, taps, this.#box("window", [down.start, endOf(down)], [across.start, endOf(across)]));
  }

  #box(kind, rows, columns) {
    const [[y, bottom], [x, right]] = [rows.map(this.rows.place), columns.map(this.columns.place)];
    return svg("rect", { class: kind, x, y, width: right - x, height: bottom - y });
  }

  /** Each kind of cell is painted over the wider one before it. */
  #cells() {
    const { rows, columns, lines } = this;
    const [all, padded, input] = [
      ({ start, end }) => [start, end],
      ({ start, padded }) => [start, padded],
      ({ axis }) => [0, axis.size],
    ];
    const area = (kind, extent) => this.#box(kind, extent(rows), extent(columns));
    const edges = ({ cells, place }) => [...new Set(cells.flatMap((cell) => [cell, cell + 1]))].map(place);
    const [[top, bottom], [left, right]] = [rows, columns].map((line) => all(line).map(line.place));
    const strokes = [
      ...edges(columns).map((x) => `M${x} ${top}V${bottom}`),
      ...edges(rows).map((y) => `M${left} ${y}H${right}`),
    ];
    return [
      lines.some(({ axis }) => axis.overhang) && area("overhang", all),
      lines.some(({ axis }) => axis.pad_before || axis.pad_after) && area("padding", padded),
      area("input", input),
      rows.axis.unread.ranges.map((unread) => this.#box("unread", unread, input(columns))),
      columns.axis.unread.ranges.map((unread) => this.#box("unread", input(rows), unread)),
      rows.squeezed && this.#box("squeezed", rows.squeezed, all(columns)),
      columns.squeezed && this.#box("squeezed", all(rows), columns.squeezed),
      svg("path", { class: "lines", d: strokes.join("") }),
      area("outline", input),
    ];
  }

  #windowBars({ axis, lanes, place, dropped }, edge, path) {
    return lanes.bars.map(({ window, lane }) => {
      const d = path(edge - (lane + 1) * LANE, place(window.start) + 2, place(endOf(window)) - 2);
      const bar = svg("path", { class: window === dropped ? "bar dropped" : "bar", d });
      if (window !== dropped) this.#bars.push({ axis, index: window.index, bar });
      return bar;
    });
  }

  /** Cell numbers at least `gap` apart, and the axis's name `offset` beyond them. */
  #labels(line, gap, offset, at) {
    const middle = ([from, to]) => (line.place(from) + line.place(to)) / 2;
    return [
      labelled(line, gap / this.cell).map((cell) => svg("text", at(middle([cell, cell + 1]), 0), `${cell}`)),
      line.squeezed && svg("text", at(middle(line.squeezed), 0), "…"),
      svg("text", { class: "name", ...at(middle([line.start, line.end]), offset) }, line.axis.name),
    ];
  }

  #point({ clientX, clientY }, onPoint) {
    const { x, y } = new DOMPoint(clientX, clientY).matrixTransform(this.element.getScreenCTM().inverse());
    for (const { axis, place } of this.lines) {
      const target = axis === this.columns.axis ? x : y;
      const distances = axis.windows.map((window) => Math.abs(place(window.start) + place(endOf(window)) - 2 * target));
      onPoint(axis, axis.windows[distances.indexOf(Math.min(...distances))].index);
    }
  }
}
