// Wires the page together: every change to the form asks the service again.

import { call, hasKey, latest, serviceUrl, setKey } from "./api.js";
import { byId } from "./dom.js";
import { readForm, setInput, showForm, showOperators, textsOf } from "./form.js";
import { readHeader } from "./npy.js";
import { explain, showPlanes } from "./planes.js";
import { copy, showCommands, showCounterparts, showVerdict } from "./verdict.js";
import { showWindows } from "./windows.js";

const OPENING = "operator=torch.nn.MaxPool2d&shape=1, 64, 8, 15&kernel_size=3&stride=2, 4&padding=1, 0&ceil_mode=true";

let shown; // the operator whose form it is
let header; // of the user's file
let input; // as the service last read it

function report(error) {
  const refused = error.status === 401;
  byId("login").hidden = !refused;
  byId("results").inert = true;
  byId("trouble").textContent = !refused
    ? `That did not work: ${error.message}.`
    : hasKey()
      ? "That key is wrong."
      : "";
  if (refused) byId("key").focus();
}

const [loading, reviewing, translating] = [latest(report), latest(report), latest(report, 150)];

function update() {
  const file = header && { name: header.file.name, dtype: header.dtype };
  const draft = { ...readForm(), operator: shown.name, file, url: serviceUrl, has_key: hasKey() };
  translating();
  byId("counterparts").ariaBusy = true;
  reviewing(async (signal) => {
    const review = await call("playground/review", draft, signal);
    const { resolved } = review.verdict;
    input = review.input;
    byId("trouble").textContent = "";
    byId("results").inert = !resolved;
    showVerdict(review);
    if (header) showPlanes(header, draft, review.verdict);
    if (resolved) {
      showWindows(resolved);
      showCommands(review, file);
    }
    translating(async (later) => {
      remember(draft);
      if (resolved) showCounterparts(await call("playground/counterparts", draft, later));
      byId("counterparts").ariaBusy = false;
    });
  });
}

/** The address holds the form, so that a call can be reloaded or sent to someone. */
function remember({ operator, shape, dtype, strict, fields }) {
  history.replaceState(
    null,
    "",
    `#${new URLSearchParams({ operator, shape, dtype, ...(!strict && { strict }), ...fields })}`,
  );
}

/** Show an operator's form, filled with what `fill` makes of its description. */
async function open(name, fill, signal) {
  const info = await call(`v1/operators/${encodeURIComponent(name)}`, undefined, signal);
  showForm(info, fill(info));
  shown = info;
  if (header) setInput(header.shape.join(", "), header.dtype);
  update();
}

function start() {
  loading(async (signal) => {
    const { operators } = await call("v1/operators", undefined, signal);
    const linked = new URLSearchParams(location.hash.slice(1));
    const known = operators.some(({ name }) => name === linked.get("operator"));
    const {
      operator: name,
      shape = "",
      dtype,
      strict,
      ...fields
    } = Object.fromEntries(known ? linked : new URLSearchParams(OPENING));
    showOperators(operators);
    await open(name, ({ example }) => ({ fields, shape, dtype: dtype ?? example.dtype, strict: strict !== "false" }), signal);
    byId("login").hidden = true;
    document.querySelector("main").hidden = false;
  });
}

/** Start from the operator's example, but keep the user's own input where it suits. */
function fromExample({ example, dtypes }) {
  const { shape, dtype } = readForm();
  const suits = input?.shape.length === example.shape.length && `${input.shape}` !== `${shown.example.shape}`;
  return {
    fields: textsOf(example.params),
    shape: suits ? shape : example.shape.join(", "),
    dtype: dtype !== shown.example.dtype && dtypes.includes(dtype) ? dtype : example.dtype,
  };
}

async function useFile(file) {
  try {
    header = file && (await readHeader(file));
    explain("");
  } catch (error) {
    header = undefined;
    explain(`${file.name} cannot be read: ${error.message}.`);
  }
  if (header) setInput(header.shape.join(", "), header.dtype);
  else byId("file").value = "";
  byId("shape").readOnly = Boolean(header);
  byId("forget").hidden = !header;
  update();
}

byId("call").addEventListener("input", ({ target }) => {
  if (target.id === "operator") loading((signal) => open(target.value, fromExample, signal));
  else update();
});
byId("login").addEventListener("submit", () => {
  setKey(byId("key").value.trim());
  start();
});
byId("commands").addEventListener("click", ({ target }) => {
  if (target.dataset.copies) copy(byId(target.dataset.copies), byId("copied"));
});
byId("file").addEventListener("change", ({ target }) => useFile(target.files[0]));
byId("forget").addEventListener("click", () => useFile().then(() => byId("file").focus()));
addEventListener("submit", (event) => event.preventDefault());
addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  if (!shown) return;
  byId("file").files = event.dataTransfer.files;
  useFile(event.dataTransfer.files[0]).then(() => byId("tensor").scrollIntoView());
});
addEventListener("hashchange", start);
start();
