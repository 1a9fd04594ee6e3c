// The API reference at /docs: Swagger UI, whose own filter looks only at tags, with one that also finds operators.

const squashed = (text) => text.toLowerCase().replace(/[\s_]/g, ""); // so that max_pool2d finds MaxPool2d

function opsFilter(groups, phrase) {
  const matches = (text) => squashed(text).includes(squashed(phrase));
  const narrowed = (group) => group.update("operations", (all) => all.filter((each) => matches(each.get("path"))));
  return groups
    .map((group, tag) => (matches(tag) ? group : narrowed(group)))
    .filter((group) => group.get("operations").size);
}

/** Groups start folded, which would hide what the filter has found. */
const isShown = (original, system) => (_state, key, usual) => {
  const filter = system.layoutSelectors.currentFilter();
  return original(key, usual || (key[0] === "operations-tag" && typeof filter === "string" && filter !== ""));
};

// The box "Send empty value" starts ticked, so an optional file that was not chosen would be sent as an empty one.
const components = { ParameterIncludeEmpty: () => null };

SwaggerUIBundle({
  url: "openapi.json",
  dom_id: "#swagger-ui",
  deepLinking: true,
  docExpansion: "none",
  filter: true,
  showCommonExtensions: true,
  validatorUrl: null,
  plugins: [() => ({ components, fn: { opsFilter }, statePlugins: { layout: { wrapSelectors: { isShown } } } })],
});
