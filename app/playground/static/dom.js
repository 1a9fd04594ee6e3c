// Elements are built from nodes and never from markup, so whatever a user types stays text.

export const byId = (id) => document.getElementById(id);

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  return put(element, ...children);
}

/** Replace the children. Lists are flattened and anything falsy is left out. */
export function put(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** An attribute whose value is a function is an event listener. */
export const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const badge = (tone, text) => html("span", { class: `badge ${tone}` }, text);

export const times = (numbers) => numbers.join("×");

export const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/** The nearest of `count` positions. */
export const clamp = (position, count) => Math.max(Math.min(position, count - 1), 0);

/** Listeners for a mouse that passes over an element, and for a finger, which sends no move when it taps. */
export const pointing = (listener) => ({ pointermove: listener, pointerdown: listener });

export const trouble = (what, error, retry) => [
  `${what}: ${error.message}. `,
  html("button", { type: "button", click: retry }, "Try again"),
];

/** A labelled choice among `count` positions. */
export function slider(label, count, position, onMove) {
  const input = html("input", { type: "range", max: count - 1, value: position, "aria-label": label });
  const shown = html("span", { "aria-hidden": true });
  const element = html("label", { class: "slider" }, html("span", {}, label), input, shown);
  element.set = (value) => {
    input.value = value;
    shown.textContent = value;
  };
  input.addEventListener("input", () => {
    element.set(input.valueAsNumber);
    onMove(input.valueAsNumber);
  });
  element.set(position);
  element.hidden = count < 2;
  return element;
}
