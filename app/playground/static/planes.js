// The panel that pools one plane of a user's file and shows it before and after.

import { latest } from "./api.js";
import { choose, chosen, moveByKey, nearestWindow, reads, watch, windowAt } from "./choice.js";
import { byId, clamp, html, put, slider, times, trouble } from "./dom.js";
import { brief, Heatmap } from "./heatmap.js";
import { isRearranged, product, readPlane } from "./npy.js";
import { offerDownload, poolPlane, withdrawDownload } from "./pooling.js";
import { ONE_TAP } from "./ruler.js";

const index = []; // the plane's position on each axis that is not pooled

const run = latest(
  (error, retry) => {
    put(byId("planes"), html("p", { class: "hint" }, trouble("The plane could not be pooled", error, retry)));
    byId("planes").ariaBusy = false;
  },
  { delay: 30 },
);

export function explain(text) {
  dropPendingPlanes();
  byId("file-status").textContent = text;
  for (const id of ["download", "plane-choice", "planes"]) put(byId(id));
}

function paint(maps, scale) {
  const samples = maps.map((map) => map.sample());
  const finite = samples.flat().filter(Number.isFinite);
  const [low, high] = [Math.min, Math.max].map((pick) => finite.reduce((a, b) => pick(a, b), finite[0] ?? 0));
  maps.forEach((map, at) => map.paint(samples[at], low, high));
  const odd =
    finite.length < samples[0].length + samples[1].length && html("span", { class: "odd" }, "NaN or infinite");
  put(scale, brief(low), html("span", { class: "ramp" }), brief(high), odd);
}

function draw(input, output, axes) {
  const scale = html("p", { class: "scale hint" });
  const before = new Heatmap("Before", input, axes, {
    onPoint: (cell) => choose(cell.map((position, at) => nearestWindow(axes[at], position))),
    onSlice: () => light(),
  });
  const after = new Heatmap("After", output, axes, {
    onPoint: choose,
    onSlice: (depth) => choose(depth, 0),
    onKey: moveByKey,
  });
  const windows = () => axes.map((axis, at) => windowAt(axis, chosen[at]));
  let painted;
  const light = () => {
    const slices = `${before.depth} ${after.depth}`;
    if (slices !== painted) paint([before, after], scale);
    painted = slices;
    before.mark(windows());
    after.mark(chosen.map((start) => ({ ...ONE_TAP, start })));
    after.read(chosen);
  };
  watch("planes", () => {
    // On a third axis, each picture turns to a slice in which the choice can be seen.
    const deep = windows().slice(0, -2);
    before.turnTo(deep.map((window, at) => (reads(window, before.depth[at]) ? before.depth[at] : (window.first ?? 0))));
    after.turnTo(chosen.slice(0, -2));
    light();
  });
  put(byId("planes"), before.element, after.element, scale);
}

export function showPlanes(tensor, draft, verdict) {
  const { resolved, output } = verdict;
  if (!resolved) return explain(`${tensor.file.name} is pooled as soon as the call is valid.`);
  if (resolved.reduction === "unpool") return explain("Unpooling needs indices too: use one of the commands below.");
  const changes = [
    isRearranged(tensor) && `read as ${times(tensor.shape)}`,
    tensor.dtype !== draft.dtype && `cast to ${draft.dtype}`,
  ];
  const about = [`${tensor.file.name}: ${times(tensor.stored)} ${tensor.dtype}`, ...changes.filter(Boolean)].join(", ");
  if (!product(output.shape)) return explain(`${about}. The output is empty.`);
  byId("file-status").textContent = about;
  offerDownload(tensor, draft, verdict);

  const dims = resolved.axes.map(({ dim }) => dim);
  const pool = () => {
    byId("planes").ariaBusy = true;
    run(async (signal) => {
      const before = await readPlane(tensor, dims, index);
      const after = await poolPlane(before, draft, signal);
      // Global pooling may leave its axes out, but the picture needs them.
      const shape = before.shape.map((size, dim) => resolved.axes.find((axis) => axis.dim === dim)?.out ?? size);
      draw(before, { ...after, shape }, resolved.axes);
      byId("planes").ariaBusy = false;
    });
  };
  const others = [...tensor.shape.keys()].filter((dim) => !dims.includes(dim));
  const sliders = others.map((dim) => {
    index[dim] = clamp(index[dim] ?? 0, tensor.shape[dim]);
    return slider(dim === others.at(-1) ? "Channel" : "Batch", tensor.shape[dim], index[dim], (position) => {
      index[dim] = position;
      pool();
    });
  });
  put(byId("plane-choice"), sliders);
  pool();
}

/** What is being fetched belongs to a form that has changed since. */
export function dropPendingPlanes() {
  run();
  withdrawDownload();
}
