// The panel that takes another implementation's output, and shows where and why it differs.

import { call, latest } from "./api.js";
import { byId, html, put, svg, trouble } from "./dom.js";
import { brief } from "./heatmap.js";
import { toFile } from "./npy.js";
import { pathOf, secondsFor } from "./pooling.js";

const comparing = latest((error, retry) => show(html("p", { class: "hint" }, trouble("They could not be compared", error, retry))), {
  delay: 150,
  persists: false,
});

function show(...children) {
  put(byId("comparison"), children);
  byId("comparison").ariaBusy = false;
}

function picture(rows, where) {
  const most = Math.max(...rows.flat());
  const bin = (share, x, y) => svg("rect", { x, y, width: 1, height: 1, "fill-opacity": 0.3 + (0.7 * share) / most });
  return svg(
    "svg",
    { viewBox: `0 0 ${rows[0].length} ${rows.length}`, preserveAspectRatio: "none", role: "img", "aria-label": `Differences: ${where}` },
    rows.map((row, y) => row.map((share, x) => share && bin(share, x, y))),
  );
}

function answer({ match, errors, where, causes, picture: rows }) {
  const cause = ({ kinds, message, fix }, at) =>
    html("p", {}, html("strong", {}, at ? "Or: " : "Cause: "), `${message} (${kinds.join(", ")}). Fix: `, html("code", {}, fix));
  const words = html(
    "div",
    {},
    html("h3", {}, html("span", { class: `badge ${match ? "good" : "bad"}` }, match ? "Match" : "Mismatch"), where),
    errors && html("p", { class: "hint" }, `${errors.cells} cells differ. The largest error is ${brief(errors.max_absolute)}.`),
    causes.map(cause),
    !match && !causes.length && html("p", {}, "No convention, nor any two together, gives this output."),
  );
  return [rows && picture(rows, where), words];
}

/** Compare, if there are both files and a valid call. */
export function showComparison(tensor, draft, isValid) {
  const [observed] = byId("observed").files;
  byId("forget-observed").hidden = !observed;
  comparing();
  if (!observed) return show();
  if (!tensor || !isValid) return show(html("p", { class: "hint" }, "It is compared once there is an input and a valid call."));
  byId("comparison").ariaBusy = true;
  comparing(async (signal) => {
    const [form, input] = [new FormData(), await toFile(tensor)];
    form.append("input", input);
    form.append("observed", observed);
    show(answer(await call(pathOf(draft, "compare"), form, signal, secondsFor(input) + secondsFor(observed))));
  });
}
