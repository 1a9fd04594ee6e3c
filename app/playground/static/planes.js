// The panel that pools one plane of a user's file and shows it before and after.

import { call, latest } from "./api.js";
import { byId, html, put, slider, times } from "./dom.js";
import { brief, heatmap } from "./heatmap.js";
import { fromJson, product, readPlane, toFile } from "./npy.js";

const index = []; // the plane's position on each axis that is not pooled
const depths = [[], []];

export function explain(text) {
  run();
  byId("file-status").textContent = text;
  put(byId("plane-choice"));
  put(byId("planes"));
}

const run = latest((error) => {
  byId("file-status").textContent = `The plane could not be pooled: ${error.message}.`;
  put(byId("planes"));
}, 30);

function draw(before, after, axes) {
  const scale = html("p", { class: "scale hint" });
  const paint = () => {
    const samples = figures.map((figure) => figure.sample());
    const finite = samples.flat().filter(Number.isFinite);
    const [low, high] = [Math.min, Math.max].map((pick) => finite.reduce((a, b) => pick(a, b), finite[0] ?? 0));
    figures.forEach((figure, at) => figure.paint(samples[at], low, high));
    const odd =
      finite.length < samples[0].length + samples[1].length && html("span", { class: "odd" }, "NaN or infinite");
    put(scale, brief(low), html("span", { class: "ramp" }), brief(high), odd);
  };
  const figures = [heatmap("Before", before, axes, depths[0], paint), heatmap("After", after, axes, depths[1], paint)];
  paint();
  put(byId("planes"), figures, scale);
}

export function showPlanes(header, draft, { valid, resolved, output }) {
  if (!valid) return explain(`${header.file.name} is pooled as soon as the call is valid.`);
  if (resolved.reduction === "unpool") return explain("Unpooling needs indices too: use one of the commands above.");
  if (!product(output.shape)) return explain("The output is empty.");

  const dims = resolved.axes.map(({ dim }) => dim);
  const query = new URLSearchParams({ ...draft.fields, cast: draft.dtype });
  const pool = () =>
    run(async (signal) => {
      const before = await readPlane(header, dims, index);
      const reply = await call(`v1/pool/${draft.operator}?${query}`, toFile(before), signal);
      const cast = header.dtype === draft.dtype ? "" : `, cast to ${draft.dtype}`;
      byId("file-status").textContent = `${header.file.name}: ${times(header.shape)} ${header.dtype}${cast}`;
      // Global pooling may leave its axes out, but the picture needs them.
      const shape = before.shape.map((size, dim) => resolved.axes.find((axis) => axis.dim === dim)?.out ?? size);
      draw(before, fromJson({ ...reply.output, shape }), resolved.axes);
    });
  const others = [...header.shape.keys()].filter((dim) => !dims.includes(dim));
  const sliders = others.map((dim) => {
    index[dim] = Math.min(index[dim] ?? 0, header.shape[dim] - 1);
    return slider(dim === others.at(-1) ? "Channel" : "Batch", header.shape[dim], index[dim], (position) => {
      index[dim] = position;
      pool();
    });
  });
  put(byId("plane-choice"), sliders);
  pool();
}
