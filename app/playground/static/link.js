// The address holds the form, so that a call can be reloaded or sent to someone.

const OPENING = "operator=torch.nn.MaxPool2d&shape=1, 64, 8, 15&kernel_size=3&stride=2, 4&padding=1, 0&ceil_mode=true";

function parse(text) {
  const { operator, shape = "", dtype, strict, ...fields } = Object.fromEntries(new URLSearchParams(text));
  return { operator, shape, dtype, strict: strict !== "false", fields };
}

export const opening = () => parse(OPENING);

export function linked() {
  const call = parse(location.hash.slice(1));
  return call.operator ? call : opening();
}

export const linkTo = ({ operator, shape, dtype, strict, fields }) =>
  `#${new URLSearchParams({ operator, shape, ...(dtype && { dtype }), ...(!strict && { strict }), ...fields })}`;

export const remember = (draft) => history.replaceState(null, "", linkTo(draft));
