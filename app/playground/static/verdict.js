// The verdict, and the texts that follow from a valid one.

import { badge, byId, html, plural, put, times } from "./dom.js";
import { markViolations, suggestionButton } from "./form.js";

const tensor = ({ shape, dtype }) => html("span", {}, html("strong", {}, times(shape)), ` ${dtype}`);

function headline(verdict, input) {
  if (!verdict.valid) return [badge("bad", "Invalid"), plural(verdict.violations.length, "broken rule")];
  if (!input) return [badge("good", "Valid"), `Give a shape to check ${plural(verdict.unchecked.length, "more rule")}`];
  const counting = verdict.indices && verdict.resolved?.indices;
  const indices = counting && html("span", { class: "hint" }, `and indices: ${counting}`);
  const arrow = html("span", { role: "img", "aria-label": "gives" }, "→");
  return [badge("good", "Valid"), tensor(input), arrow, tensor(verdict.output), indices];
}

function finding(tone, { message, error_type, rule }, button) {
  const origin = html("span", { class: "hint" }, [error_type ?? "Note", rule].join(" · "));
  return html("li", { class: tone }, html("div", {}, message, origin), button);
}

function formula(axis) {
  const remarks = [
    (axis.pad_before || axis.pad_after) && `padding ${axis.pad_before} before, ${axis.pad_after} after`,
    axis.overhang && `last window overhangs by ${axis.overhang}`,
    axis.unread.count && `${plural(axis.unread.count, "cell")} unread`,
  ].filter(Boolean);
  const remark = html("span", { class: "hint" }, remarks.join(" · "));
  return [html("dt", {}, axis.name), html("dd", {}, html("code", {}, axis.formula), remark)];
}

/** `onOffer` is called if the user takes the shape that the service offers. */
export function showVerdict({ verdict, input, offer }, onOffer) {
  const offered =
    offer && html("button", { type: "button", click: () => onOffer(offer) }, `Read it as ${times(offer.shape)}`);
  markViolations(verdict.violations);
  put(byId("headline"), headline(verdict, input));
  put(
    byId("findings"),
    verdict.violations.map((each, at) => finding("bad", each, [at === 0 && offered, suggestionButton(each)])),
    verdict.notes.map((note) => finding("fair", note)),
  );
  put(byId("formulas"), verdict.resolved?.axes.map(formula));
}

const TONES = { exact: "good", approximate: "fair", impossible: "bad" };

function counterpart({ framework, verdict, reason, code, any_size, caveats, notes }) {
  const text = code && html("pre", { tabindex: 0, "aria-label": `The code for ${framework}` }, code);
  const status = html("span", { class: "hint", role: "status" });
  const button = { type: "button", "aria-label": `Copy the code for ${framework}`, click: () => copy(text, status) };
  const badges = [badge(TONES[verdict], verdict), any_size && badge("good", "any size")];
  const remarks = [
    reason,
    ...caveats.map(({ message }) => message),
    ...notes.map(({ message }) => `Note: ${message}.`),
  ];
  return html(
    "li",
    {},
    html("h3", {}, framework, " ", badges, status, text && html("button", button, "Copy")),
    text,
    html("p", { class: "hint" }, remarks.join(" ")),
  );
}

/** Without the notes that the verdict already shows. */
export function showCounterparts(counterparts, verdict) {
  const isNew = ({ message }) => verdict.notes.every((note) => note.message !== message);
  const items = counterparts.map((each) => counterpart({ ...each, notes: each.notes.filter(isNew) }));
  put(byId("counterparts"), items);
}

export function showCommands(review, file) {
  byId("stand-in").hidden = Boolean(file);
  for (const name of ["curl", "python"]) byId(name).textContent = review[name];
  byId("copied").textContent = "";
}

/** Browsers offer the clipboard only on localhost and HTTPS. Elsewhere the text is left selected. */
export async function copy(element, status) {
  getSelection().selectAllChildren(element);
  try {
    await navigator.clipboard.writeText(element.textContent);
    status.textContent = "Copied.";
  } catch {
    status.textContent = "Selected: press Ctrl+C or ⌘C to copy.";
  }
}
