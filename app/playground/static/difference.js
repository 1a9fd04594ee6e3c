// A comparison's answer, in words and as a picture.

import { badge, html, plural, svg } from "./dom.js";
import { brief } from "./heatmap.js";

function picture(rows, where) {
  const most = Math.max(...rows.flat());
  const bin = (share, x, y) => svg("rect", { x, y, width: 1, height: 1, "fill-opacity": 0.3 + (0.7 * share) / most });
  const frame = { viewBox: `0 0 ${rows[0].length} ${rows.length}`, preserveAspectRatio: "none" };
  return svg(
    "svg",
    { ...frame, role: "img", "aria-label": `Differences: ${where}` },
    rows.map((row, y) => row.map((share, x) => share && bin(share, x, y))),
  );
}

function largestError({ max_absolute, max_relative }) {
  return `The largest error is ${brief(max_absolute)}, and the largest relative error ${brief(max_relative)}.`;
}

/** The largest error is over finite values, so it says nothing of cells that differ in another way. */
function summary(errors) {
  const { cells, index_cells, nan_cells, infinite_cells } = errors;
  const counted = plural(cells, "cell");
  if (!cells && !errors.max_absolute) return "Every cell is equal.";
  if (!cells) return `Every cell is within the tolerance. ${largestError(errors)}`;
  if (cells === index_cells) return `Only the indices differ, in ${counted}. The values agree.`;
  if (cells === nan_cells) return `Only NaN differs: one side has it in ${counted} where the other does not.`;
  if (cells === infinite_cells) return `Only infinities differ, in ${counted}.`;
  const value_cells = cells - index_cells - nan_cells - infinite_cells;
  const ways = [
    value_cells && `${value_cells} in value`,
    nan_cells && `${nan_cells} by a NaN on one side`,
    infinite_cells && `${infinite_cells} by an infinity`,
    index_cells && `${index_cells} only in the index`,
  ];
  let sentence = `${counted} ${cells === 1 ? "differs" : "differ"}`;
  if (cells !== value_cells) sentence += `: ${ways.filter(Boolean).join(", ")}`;
  return value_cells ? `${sentence}. ${largestError(errors)}` : `${sentence}.`;
}

/** A fix is for the other side, but its parameters are those of the form, which the other side may not have. */
function cause({ kinds, message, fix, fix_operator }, at) {
  const owner = fix_operator && [", in the parameters of ", html("code", {}, fix_operator)];
  return [
    html("p", { class: "cause" }, html("strong", {}, at ? "Or: " : "Cause: "), `${message} (${kinds.join(", ")}).`),
    html("p", {}, "Fix for the other implementation", owner, ": ", fix_operator ? html("code", {}, fix) : fix),
  ];
}

/** `remark` says how the other output was read, if not as it lies. */
export function difference({ match, errors, where, causes, picture: rows }, remark) {
  const words = html(
    "div",
    {},
    html("h3", {}, match ? badge("good", "Match") : badge("bad", "Mismatch"), where),
    errors && html("p", {}, summary(errors)),
    remark && html("p", { class: "hint" }, remark),
    causes.map(cause),
    !match && !causes.length && html("p", { class: "cause" }, "No convention that was tried gives this output."),
  );
  return [rows && picture(rows, where), words];
}
