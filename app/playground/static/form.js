// The form, built from an operator's JSON schema. It holds text, which the service reads.

import { byId, html, put } from "./dom.js";

const option = (value, label = value) => html("option", { value }, label);

function asText(value) {
  if (!Array.isArray(value)) return String(value ?? "None");
  const items = value.map((item) => (Array.isArray(item) ? `(${asText(item)})` : asText(item)));
  return items.length === 1 ? `${items},` : items.join(", ");
}

export function showOperators(operators) {
  const groups = Map.groupBy(operators, (operator) => operator.framework);
  const options = [...groups].map(([label, members]) =>
    html(
      "optgroup",
      { label },
      members.map(({ name }) => option(name)),
    ),
  );
  put(byId("operator"), options);
}

/** The words to pick from, if the schema allows only a few values. */
function choices(schema) {
  if ((schema.anyOf ?? [schema]).some((form) => form.type === "boolean")) return ["true", "false"];
  if (schema.minimum === 0 && schema.maximum === 1) return ["0", "1"];
  return schema.enum && [...Map.groupBy(schema.enum, (word) => word.toLowerCase()).values()].map(([first]) => first);
}

function field(name, schema) {
  const usual = "default" in schema ? `${asText(schema.default)} (default)` : "required";
  const words = choices(schema);
  const attributes = { id: `param-${name}`, name, "aria-describedby": `hint-${name}` };
  const control = words
    ? html(
        "select",
        attributes,
        option("", usual),
        words.map((word) => option(word)),
      )
    : html("input", { ...attributes, placeholder: usual });
  const hint = html(
    "p",
    { id: `hint-${name}`, class: "hint" },
    schema.description.split(/(?<=\.) /)[0].replaceAll("`", ""),
  );
  return html(
    "div",
    { class: "field" },
    html("label", { for: control.id, title: schema.description }, name),
    control,
    hint,
  );
}

function setText(control, text) {
  if (control.options && ![...control.options].some(({ value }) => value === text)) control.append(option(text));
  control.value = text;
}

export function showForm(info, { fields, shape, dtype, strict = true }) {
  const schemas = Object.entries(info.parameters.properties ?? {});
  const focused = document.activeElement.id;
  setText(byId("operator"), info.name); // a pasted call may be of one that is not listed
  byId("summary").textContent = info.summary;
  byId("source").href = info.source;
  byId("strictness").hidden = !info.rules.some((rule) => rule.level === "limit");
  byId("strict").checked = strict || byId("strictness").hidden;
  put(
    byId("dtype"),
    info.dtypes.map((name) => option(name)),
  );
  put(
    byId("fields"),
    schemas.length ? schemas.map((pair) => field(...pair)) : html("p", { class: "hint" }, "It has none."),
  );
  setInput(shape, dtype);
  for (const control of parameterControls()) setText(control, fields[control.name] ?? "");
  if (focused) byId(focused)?.focus();
}

export const setShape = (shape) => (byId("shape").value = shape);

export function setInput(shape, dtype) {
  setShape(shape);
  setText(byId("dtype"), dtype);
}

const parameterControls = () => [...byId("fields").querySelectorAll("[name]")];

export function readForm() {
  const typed = parameterControls().filter(({ value }) => value);
  return {
    fields: Object.fromEntries(typed.map(({ name, value }) => [name, value])),
    shape: byId("shape").value,
    dtype: byId("dtype").value,
    strict: byId("strict").checked,
  };
}

function controlOf({ param, suggestion }) {
  if (param === "input") return byId(typeof suggestion === "string" ? "dtype" : "shape");
  return byId(`param-${param}`);
}

export function markViolations(violations) {
  const broken = violations.map(controlOf);
  for (const control of byId("call").elements) control.ariaInvalid = broken.includes(control);
}

/** A button that types a violation's suggestion into its field, if there is one. */
export function suggestionButton(violation) {
  const control = controlOf(violation);
  if (violation.suggestion === null || !control || control.readOnly) return null;
  const text = asText(violation.suggestion);
  const click = () => {
    setText(control, text);
    control.focus();
    control.dispatchEvent(new Event("input", { bubbles: true }));
  };
  return html("button", { type: "button", click }, `Set ${control.labels[0].textContent} to ${text}`);
}
