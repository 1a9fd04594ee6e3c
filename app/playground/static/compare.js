// The panel that takes another implementation's output, and has it compared with the layer's.

import { call, latest } from "./api.js";
import { difference } from "./difference.js";
import { byId, html, put, trouble } from "./dom.js";
import { toFile } from "./npy.js";
import { readingsOf } from "./observed.js";
import { checkUnchanged } from "./picker.js";
import { pathOf, secondsFor } from "./pooling.js";

const TOLERANCES = ["rtol", "atol"];

let observed; // the other implementation's file

const hint = (...children) => html("p", { class: "hint" }, children);

const comparing = latest((error, retry) => show(hint(trouble("They could not be compared", error, retry))), {
  delay: 150,
  persists: false,
});

function show(...children) {
  put(byId("comparison"), children);
  byId("comparison").ariaBusy = false;
}

/** What is being fetched belongs to a form or a file that has changed since. */
export const dropPendingComparison = () => comparing();

/** A verdict on other files is taken away at once: even faded, it could be read as one on these. */
export function withdrawComparison() {
  dropPendingComparison();
  show(observed && hint("Comparing…"));
}

export function setObserved(file) {
  observed = file;
  byId("tolerances").hidden = !file;
  withdrawComparison();
}

function typedTolerances() {
  const typed = TOLERANCES.map((name) => [name, byId(name).value.trim()]);
  return Object.fromEntries(typed.filter(([, text]) => text));
}

function compare(path, files, signal) {
  const form = new FormData();
  let seconds = 0;
  for (const [name, file] of Object.entries(files)) {
    form.append(name, file);
    seconds += secondsFor(file);
  }
  return call(path, form, signal, seconds);
}

/** An answer with a cause is nearer than one without. Among equals, fewer cells differ in the nearer. */
function isNearer(answer, other) {
  const isExplained = ({ match, causes }) => match || causes.length > 0;
  if (isExplained(answer) !== isExplained(other)) return isExplained(answer);
  return (answer.errors?.cells ?? Infinity) < (other.errors?.cells ?? Infinity);
}

/** Compare, if there are both files and a valid call. */
export function showComparison(tensor, draft, verdict) {
  if (!observed) return show();
  if (!tensor || !verdict.resolved) return show(hint("It is compared once there is an input and a valid call."));
  const path = pathOf({ ...draft, fields: { ...draft.fields, ...typedTolerances() } }, "compare");
  const file = observed;
  byId("comparison").ariaBusy = true;
  comparing(async (signal) => {
    await checkUnchanged(file);
    const input = await toFile(tensor);
    let nearest;
    for (const { files, remark } of await readingsOf(file, tensor, verdict)) {
      const answer = await compare(path, { input, ...files }, signal);
      if (!nearest || isNearer(answer, nearest.answer)) nearest = { answer, remark };
      if (answer.match) break;
    }
    show(difference(nearest.answer, nearest.remark));
  });
}
