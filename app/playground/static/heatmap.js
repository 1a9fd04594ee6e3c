// A plane as a heat map. A large one is sampled, and a small one shows its numbers.

import { reads } from "./choice.js";
import { clamp, html, pointing, put, slider, svg, times } from "./dom.js";
import { reader } from "./npy.js";
import { endOf, ONE_TAP, range, runsOf } from "./ruler.js";

const MOST_PIXELS = 384; // to a side
const MOST_NUMBERED = 12;
const RAMP = [
  [22, 28, 84],
  [35, 88, 214],
  [44, 178, 170],
  [250, 232, 110],
];
const NOT_FINITE = [226, 62, 130];

/** At most three digits, unless it is a short whole number. */
export function brief(value) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return `${value}`.replace("Infinity", "∞");
  if (Number.isInteger(value) && size < 1e5) return `${value}`;
  if (size >= 1e5 || size < 0.01) return value.toExponential(1).replace(/\.0|\+/g, "");
  return `${+(size < 1 ? value.toFixed(3) : value.toPrecision(3))}`;
}

function colour(share) {
  if (!Number.isFinite(share)) return NOT_FINITE;
  const place = Math.min(Math.max(share, 0), 0.9999) * (RAMP.length - 1);
  const [low, high] = [RAMP[Math.floor(place)], RAMP[Math.floor(place) + 1]];
  return low.map((channel, at) => channel + (high[at] - channel) * (place % 1));
}

export class Heatmap {
  #numbers = html("div", { class: "numbers" });
  #readout = html("p", { class: "readout hint" });
  #valueAt;
  #sizes;
  #rows;
  #columns;
  #canvas;
  #marks;
  #sliders;

  /** `onPoint` gets the index of the cell under the pointer, and `onSlice` the `depth`. With `onKey` it takes the focus. */
  constructor(title, plane, axes, { onPoint, onSlice, onKey }) {
    const dims = axes.map(({ dim }) => dim);
    const sizes = (this.#sizes = dims.map((dim) => plane.shape[dim]));
    const [rows, columns] = ([this.#rows, this.#columns] = [sizes.at(-2) ?? 1, sizes.at(-1)]);
    const [height, width] = [rows, columns].map((size) => Math.min(size, MOST_PIXELS));
    this.#valueAt = reader(plane, dims);
    this.depth = sizes.slice(0, -2).fill(0); // the position on each pooled axis before the last two
    this.#canvas = html("canvas", {
      width,
      height,
      role: "img",
      "aria-label": `${title}: a plane of ${times(sizes)} values`,
    });
    this.#marks = svg("svg", { class: "marks", viewBox: `0 0 ${columns} ${rows}`, preserveAspectRatio: "none" });
    this.#sliders = this.depth.map((_, at) =>
      slider(`${title}, ${axes[at].name}`, sizes[at], 0, (position) => {
        this.depth[at] = position;
        onSlice(this.depth);
      }),
    );

    const point = ({ clientX, clientY }) => {
      const box = this.#canvas.getBoundingClientRect();
      const index = this.#indexAt((clientY - box.top) / box.height, (clientX - box.left) / box.width);
      this.read(index);
      onPoint(index);
    };
    const keys = onKey && {
      tabindex: 0,
      role: "application",
      "aria-label": `${title}: arrow keys choose a cell`,
      keydown: onKey,
    };
    const frame = html(
      "div",
      { class: "frame", ...pointing(point), ...keys },
      this.#canvas,
      this.#numbers,
      this.#marks,
    );
    frame.style.setProperty("--ratio", Math.min(Math.max(columns / rows, 1 / 4), 8));
    frame.style.setProperty("--columns", columns);
    frame.style.setProperty("--rows", rows);
    const caption = html("figcaption", {}, html("strong", {}, title), ` ${times(sizes)}`);
    this.element = html("figure", {}, caption, frame, this.#readout, this.#sliders);
    this.element.style.setProperty("--weight", Math.sqrt(columns)); // the wider plane gets more of the room
  }

  turnTo(depth) {
    this.depth = depth;
    this.#sliders.forEach((each, at) => each.set(depth[at]));
  }

  read(index) {
    this.#readout.textContent = `[${index.join(", ")}] = ${this.#valueAt(index)}`;
  }

  /** Outlines a window, which is given for each pooled axis, if it reads this slice. */
  mark(windows) {
    const [across, down = ONE_TAP] = windows.toReversed();
    const box = (kind, [top, bottom], [left, right]) => {
      const [y, endY] = [top, bottom].map((edge) => clamp(edge, this.#rows + 1));
      const [x, endX] = [left, right].map((edge) => clamp(edge, this.#columns + 1));
      return svg("rect", { class: kind, x, y, width: endX - x, height: endY - y });
    };
    const whole = (kind) => box(kind, [down.start, endOf(down)], [across.start, endOf(across)]);
    const taps =
      down.step * across.step > 1 && runsOf(down).map((run) => runsOf(across).map((other) => box("tap", run, other)));
    const isRead = this.depth.every((position, at) => reads(windows[at], position));
    put(this.#marks, isRead && [taps, whole("halo"), whole("lit")]);
  }

  sample() {
    const { width, height } = this.#canvas;
    const valueAt = (y, x) => Number(this.#valueAt(this.#indexAt((y + 0.5) / height, (x + 0.5) / width)));
    return range(0, height).flatMap((y) => range(0, width).map((x) => valueAt(y, x)));
  }

  /** `values` come from `sample`, and `low` and `high` are the colours' bounds. */
  paint(values, low, high) {
    const shares = values.map((value) => (value - low) / (high - low || 1));
    const image = new ImageData(this.#canvas.width, this.#canvas.height);
    image.data.fill(255);
    shares.forEach((share, at) => image.data.set(colour(share), 4 * at));
    this.#canvas.getContext("2d").putImageData(image, 0, 0);
    const texts = Math.max(this.#rows, this.#columns) <= MOST_NUMBERED ? values.map(brief) : [];
    this.#numbers.style.setProperty("--characters", Math.max(1, ...texts.map(({ length }) => length)));
    put(
      this.#numbers,
      texts.map((text, at) => html("span", { class: shares[at] > 0.55 ? "on-light" : "" }, text)),
    );
  }

  /** From shares of the picture's height and width. */
  #indexAt(down, across) {
    const cell = (share, count) => clamp(Math.floor(share * count), count);
    return [...this.depth, cell(down, this.#rows), cell(across, this.#columns)].slice(-this.#sizes.length);
  }
}
