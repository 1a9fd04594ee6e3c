// A plane as a heat map. A large one is sampled, and a small one shows its numbers.

import { html, put, slider, times } from "./dom.js";
import { reader } from "./npy.js";
import { range } from "./ruler.js";

const MOST_PIXELS = 384; // to a side
const MOST_NUMBERED = 12;
const RAMP = [
  [22, 28, 84],
  [35, 88, 214],
  [44, 178, 170],
  [250, 232, 110],
];
const NOT_FINITE = [226, 62, 130];

export const brief = (value) =>
  Number.isInteger(value) && Math.abs(value) < 1e5 ? `${value}` : `${+value.toPrecision(3)}`;

function colour(share) {
  if (!Number.isFinite(share)) return NOT_FINITE;
  const place = Math.min(Math.max(share, 0), 0.9999) * (RAMP.length - 1);
  const [low, high] = [RAMP[Math.floor(place)], RAMP[Math.floor(place) + 1]];
  return low.map((channel, at) => channel + (high[at] - channel) * (place % 1));
}

/** `depth` holds the position on each pooled axis before the last two. The figure's `paint` takes the colours' bounds. */
export function heatmap(title, plane, axes, depth, onSlice) {
  const valueAt = reader(
    plane,
    axes.map(({ dim }) => dim),
  );
  const sizes = axes.map(({ dim }) => plane.shape[dim]);
  const [rows, columns] = [sizes.at(-2) ?? 1, sizes.at(-1)];
  const [height, width] = [rows, columns].map((size) => Math.min(size, MOST_PIXELS));
  const indexAt = (down, across) =>
    [...depth.slice(0, Math.max(axes.length - 2, 0)), Math.floor(down * rows), Math.floor(across * columns)].slice(
      -axes.length,
    );

  const canvas = html("canvas", {
    width,
    height,
    role: "img",
    "aria-label": `${title}: a plane of ${times(sizes)} values`,
  });
  const numbers = html("div", { class: "numbers" });
  const readout = html("span", { class: "hint" });
  const frame = html("div", { class: "frame" }, canvas, numbers);
  frame.style.setProperty("--ratio", Math.min(Math.max(columns / rows, 1 / 4), 8));
  frame.style.setProperty("--columns", columns);
  frame.addEventListener("pointermove", ({ clientX, clientY }) => {
    const box = canvas.getBoundingClientRect();
    const shares = [(clientY - box.top) / box.height, (clientX - box.left) / box.width];
    const index = indexAt(...shares.map((share) => Math.min(Math.max(share, 0), 1 - 1e-9)));
    readout.textContent = `[${index.join(", ")}] = ${valueAt(index)}`;
  });
  const sliders = axes.slice(0, -2).map(({ name }, axis) => {
    depth[axis] = Math.min(depth[axis] ?? 0, sizes[axis] - 1);
    return slider(`${title}, ${name}`, sizes[axis], depth[axis], (position) => {
      depth[axis] = position;
      onSlice();
    });
  });

  const figure = html(
    "figure",
    {},
    html("figcaption", {}, html("strong", {}, title), ` ${times(sizes)} `, readout),
    frame,
    sliders,
  );
  figure.sample = () =>
    range(0, height).flatMap((y) =>
      range(0, width).map((x) => Number(valueAt(indexAt((y + 0.5) / height, (x + 0.5) / width)))),
    );
  figure.paint = (values, low, high) => {
    const shares = values.map((value) => (value - low) / (high - low || 1));
    const image = new ImageData(width, height);
    image.data.fill(255);
    shares.forEach((share, at) => image.data.set(colour(share), 4 * at));
    canvas.getContext("2d").putImageData(image, 0, 0);
    const numbered = Math.max(rows, columns) <= MOST_NUMBERED ? values : [];
    put(
      numbers,
      numbered.map((value, at) => html("span", { class: shares[at] > 0.55 ? "on-light" : "" }, brief(value))),
    );
  };
  return figure;
}
