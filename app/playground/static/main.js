// Wires the page together: every change to the form asks the service again.

import { call, hasKey, latest, PATIENCE, setKey } from "./api.js";
import { chooseAmong } from "./choice.js";
import { dropPendingComparison, setObserved, showComparison, withdrawComparison } from "./compare.js";
import { byId, html, put, trouble } from "./dom.js";
import {
  admitUnswitched,
  forgetPasted,
  markEdited,
  openLink,
  readDraft,
  rearrange,
  setTensor,
  showWanted,
  tensor,
  want,
} from "./layer.js";
import { linked, remember } from "./link.js";
import { arranged, readHeader } from "./npy.js";
import { picker } from "./picker.js";
import { dropPendingPlanes, explain, showPlanes } from "./planes.js";
import { copy, showCommands, showCounterparts, showVerdict } from "./verdict.js";
import { showWindows } from "./windows.js";

const main = document.querySelector("main");

function setResultsCurrent(areCurrent) {
  for (const result of document.querySelectorAll(".result")) result.inert = !areCurrent;
}

function report(error, retry) {
  const refused = error.status === 401;
  byId("login").hidden = !refused;
  setResultsCurrent(false);
  admitUnswitched();
  put(byId("trouble"), refused ? hasKey() && "That key is wrong." : trouble("That did not work", error, retry));
  if (refused) byId("key").focus();
}

const asking = latest(report);
const translating = latest(
  (error, retry) => {
    put(byId("counterparts"), html("li", { class: "hint" }, trouble("It could not be translated", error, retry)));
    byId("counterparts").ariaBusy = false;
  },
  { delay: 150 },
);

/** Let `prepare` fill the form, and review that. Until then, everything on show is marked as out of date. */
function ask(prepare) {
  translating();
  dropPendingPlanes();
  dropPendingComparison();
  main.ariaBusy = byId("counterparts").ariaBusy = true;
  asking(async (signal) => {
    await prepare(signal);
    await review(signal);
    put(byId("trouble"));
    byId("login").hidden = true;
    main.hidden = main.ariaBusy = false;
  });
}

async function review(signal) {
  const [draft, reviewed] = [readDraft(), tensor];
  const answer = await call("playground/review", draft, signal);
  const { resolved } = answer.verdict;
  setResultsCurrent(Boolean(resolved));
  showVerdict(answer, (offer) => reviewed === tensor && takeOffer(offer));
  if (resolved) {
    chooseAmong(resolved);
    showWindows(resolved);
    showCommands(answer, draft.file);
  }
  if (tensor) showPlanes(tensor, draft, answer.verdict);
  showComparison(tensor, draft, answer.verdict);
  translating(async (later) => {
    remember(draft);
    if (!resolved) return;
    showCounterparts(await call("playground/counterparts", draft, later, PATIENCE.translation), answer.verdict);
    byId("counterparts").ariaBusy = false;
  });
}

const start = () => ask((signal) => openLink(linked(), signal));

const update = () => ask(showWanted);

function edited() {
  markEdited();
  update();
}

function takeOffer(offer) {
  rearrange(offer);
  byId("shape").focus();
  edited();
}

function switchTo({ id, value }) {
  if (!value.trim()) return;
  want(value, id === "pasted");
  update();
}

/** A file that was written again, in the same shape, is read as it was before. */
async function readInput(file) {
  const found = await readHeader(file);
  if (!found.shape.length) throw new Error("it holds a single number, with no axes to pool");
  const isRewritten = tensor?.file.name === file.name && tensor.stored.join() === found.stored.join();
  return isRewritten ? arranged(found, tensor.axes) : found;
}

async function useFile(file) {
  try {
    setTensor(file && (await readInput(file)));
    explain("");
  } catch (error) {
    setTensor();
    explain(`${file.name} cannot be read: ${error.message}.`);
  }
  nameInput(tensor?.file);
  withdrawComparison();
  edited();
}

function useObserved(file) {
  setObserved(file);
  nameObserved(file);
  update();
}

const nameInput = picker(byId("dropzone"), useFile);
const nameObserved = picker(byId("observed-choice"), useObserved);

byId("call").addEventListener("input", ({ target, inputType }) => {
  if (!["operator", "pasted"].includes(target.id)) edited();
  else if (target.id === "operator" || inputType === "insertFromPaste") switchTo(target);
});
byId("fields").addEventListener("input", forgetPasted);
byId("pasted").addEventListener("keydown", ({ target, key }) => key === "Enter" && switchTo(target));
byId("login").addEventListener("submit", () => {
  setKey(byId("key").value.trim());
  if (main.hidden) start();
  else update();
});
byId("commands").addEventListener("click", ({ target }) => {
  if (target.dataset.copies) copy(byId(target.dataset.copies), byId("copied"));
});
byId("tolerances").addEventListener("input", update);
addEventListener("submit", (event) => event.preventDefault());
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  const [file] = event.dataTransfer.files;
  if (!file) return;
  event.preventDefault();
  if (main.hidden) return;
  if (byId("comparing").contains(event.target)) useObserved(file);
  else useFile(file).then(() => byId("tensor").scrollIntoView());
});
addEventListener("hashchange", start);
start();
