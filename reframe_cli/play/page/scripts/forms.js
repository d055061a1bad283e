// A form for any tool that has no gesture, made from its JSON schema.
//
// A field is {input, read}. `read` gives its JSON value, or undefined if it was left empty.

// Takes the type out of "this or null".
function withoutNull(schema) {
  const { anyOf, ...own } = schema;
  const kinds = anyOf?.filter((kind) => kind.type !== "null") ?? [];
  return kinds.length === 1 ? { ...kinds[0], ...own } : schema;
}

function choiceField(values, schema, isRequired) {
  const options = isRequired ? values : [undefined, ...values];
  const unset = "default" in schema ? `default (${schema.default})` : "left out";
  const input = h(
    "select",
    options.map((value) => h("option", value === undefined ? unset : String(value))),
  );
  return { input, read: () => options[input.selectedIndex] };
}

function numberField(schema) {
  const input = h("input", {
    type: "number",
    step: schema.type === "integer" ? 1 : "any",
    min: schema.minimum,
    max: schema.maximum,
  });
  return { input, read: () => (input.value ? Number(input.value) : undefined) };
}

function textField() {
  const input = h("input", { autocomplete: "off" });
  return { input, read: () => input.value || undefined };
}

// Lists, objects and mixed types are typed as JSON.
function jsonField(schema) {
  const input = h("input", { autocomplete: "off" });
  const example = schema.type === "array" ? 'such as [1, 2] or ["a"]' : "as JSON";
  input.placeholder = example;
  input.oninput = () => {
    try {
      JSON.parse(input.value || "null");
      input.setCustomValidity("");
    } catch {
      input.setCustomValidity(`Write it ${example}.`);
    }
  };
  return { input, read: () => (input.value ? JSON.parse(input.value) : undefined) };
}

function fieldFor(schema, isRequired) {
  if (schema.enum) return choiceField(schema.enum, schema, isRequired);
  if (schema.type === "boolean") return choiceField([true, false], schema, isRequired);
  if (schema.type === "integer" || schema.type === "number") return numberField(schema);
  return schema.type === "string" ? textField() : jsonField(schema);
}

function toolForm({ name, description, parameters }) {
  const fields = Object.entries(parameters.properties ?? {}).map(([key, given]) => {
    const schema = withoutNull(given);
    const isRequired = parameters.required?.includes(key) ?? false;
    const { input, read } = fieldFor(schema, isRequired);
    input.name = key;
    input.required = isRequired;
    if ("default" in schema) input.placeholder = `default (${JSON.stringify(schema.default)})`;
    return { key, read, label: h("label", h("b", key), h("small", schema.description), input) };
  });
  const onsubmit = (event) => {
    event.preventDefault();
    act({ name, arguments: Object.fromEntries(fields.map(({ key, read }) => [key, read()])) });
  };
  const labels = fields.map((field) => field.label);
  const form = h("form.tool", { onsubmit }, labels, h("button", `Call ${name}`));
  const summary = h("summary", h("b", name), " ", description);
  return h("details", { "data-tool": name }, summary, form);
}

// Forms that are still on offer keep what was typed, and whether they are open.
function showForms(tools) {
  const shown = new Map([...$("forms").children].map((form) => [form.dataset.tool, form]));
  const forms = tools.map((tool) => shown.get(tool.name) ?? toolForm(tool));
  if (!shown.size && forms.length === 1) forms[0].open = true;
  fill($("forms"), forms);
}
