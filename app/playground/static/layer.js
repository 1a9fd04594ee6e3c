// The layer and the tensor that the form stands for, and each way in which they are replaced.

import { call, hasKey, PATIENCE, serviceUrl } from "./api.js";
import { byId, html, put } from "./dom.js";
import { readForm, setInput, setShape, showForm, showOperators } from "./form.js";
import { linkTo, opening } from "./link.js";
import { arranged } from "./npy.js";

let shown; // the operator whose form it is
export let tensor; // in the user's file, as the form's shape reads it
let wanted; // an operator's name or a pasted call, until the form shows it
let pasted; // the call that the fields came from, whose notes hold until one of them is edited
let origin; // the form as the user last left it, so that a walk through the list does not wear the layer down

export function readDraft() {
  const file = tensor && { name: tensor.file.name, dtype: tensor.dtype, shape: tensor.stored, axes: tensor.axes };
  return { ...readForm(), operator: shown.name, file, pasted, url: serviceUrl, has_key: hasKey() };
}

const describe = (name, signal) => call(`v1/operators/${encodeURIComponent(name)}`, undefined, signal);

const showRemark = (tone, text) => put(byId("remark"), text && html("span", { class: tone }, text));

function noteLeftOut(source, fields) {
  const unknown = Object.keys(fields).filter((name) => !Object.hasOwn(shown.parameters.properties ?? {}, name));
  put(byId("notice"), unknown.length && `The ${source} has ${unknown.join(", ")}, which ${shown.name} does not take.`);
}

/** The user has made the form their own, so what was said of its source no longer holds. */
export function markEdited() {
  origin = undefined;
  showRemark();
  put(byId("notice"));
}

export function forgetPasted() {
  pasted = undefined;
}

export function setTensor(next) {
  tensor = next;
  if (tensor) setInput(tensor.shape.join(", "), tensor.dtype);
  byId("shape").readOnly = Boolean(tensor);
}

export function rearrange({ shape, axes }) {
  tensor &&= arranged(tensor, axes);
  setShape(shape.join(", "));
}

export function want(layer, isPasted) {
  wanted = { layer, isPasted };
  put(byId("notice"));
}

export const admitUnswitched = () => wanted && showRemark("bad", `The fields are still those of ${shown.name}.`);

/** If it fails, the layer stays wanted, so that the list and the form agree again as soon as the service answers. */
export async function showWanted(signal) {
  if (!wanted) return;
  origin ??= { draft: readDraft(), tensor };
  const { layer, isPasted } = wanted;
  let switched;
  try {
    switched = await call("playground/switch", { draft: origin.draft, layer }, signal, PATIENCE.translation);
  } catch (error) {
    if (!isPasted || ![404, 413, 422].includes(error.status)) throw error;
    byId("operator").value = shown.name;
    wanted = undefined;
    return showRemark("bad", `The call was not taken: ${error.message}.`);
  }
  const { operator, fields, dtype, input, remark } = switched;
  shown = await describe(operator, signal);
  tensor = origin.tensor && input ? arranged(origin.tensor, input.axes) : origin.tensor;
  showForm(shown, { fields, dtype, shape: input?.shape.join(", ") ?? origin.draft.shape, strict: origin.draft.strict });
  showRemark("", remark);
  noteLeftOut("call", fields);
  wanted = undefined;
  if (isPasted) {
    pasted = layer;
    origin = undefined;
  } else {
    forgetPasted();
    byId("pasted").value = "";
  }
}

async function showLink(link, signal) {
  shown = await describe(link.operator, signal);
  forgetPasted();
  showForm(shown, { ...link, dtype: link.dtype ?? shown.example.dtype });
  if (tensor) setInput(tensor.shape.join(", "), tensor.dtype);
  noteLeftOut("link", link.fields);
}

export async function openLink(link, signal) {
  wanted = undefined;
  if (shown) byId("operator").value = shown.name;
  markEdited();
  if (!shown) showOperators((await call("v1/operators", undefined, signal)).operators);
  try {
    await showLink(link, signal);
  } catch (error) {
    if (error.status !== 404) throw error;
    await showLink(opening(), signal);
    const operator = error.problem?.closest;
    const mended = operator && html("a", { href: linkTo({ ...link, operator }) }, `Open the link with ${operator}`);
    put(byId("notice"), `This is an example, and not the link's layer: ${error.message}. `, mended);
  }
}
