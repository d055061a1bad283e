// The settings tab: training runs' recipes, and evaluations' conditions. `kind` names which.

const WITH_RECIPE = DATA.runs.filter((run) => run.recipe.size > 0);
const EVALUATED = DATA.runs.filter((run) => run.conditions.size > 0);

const keysOf = (runs, kind) => unique(runs.flatMap((run) => [...run[kind].keys()]));

function differingKeys(runs, kind) {
  const differs = (key) => unique(runs.map((run) => run[kind].get(key))).length > 1;
  return keysOf(runs, kind).filter(differs);
}

function settingsTable(keys, runs, kind) {
  const several = runs.length > 1;
  const heads = runs.map((run) => h("th", { scope: "col" }, swatch(run), run.name));
  const cell = (run, key) =>
    h("td", { "data-label": several ? run.name : null }, run[kind].get(key) ?? "–");
  const line = (key) =>
    h(
      "tr",
      h("th", { scope: "row" }, key),
      runs.map((run) => cell(run, key)),
    );
  return h(
    ".card.scroll",
    h("table.settings", several && h("thead", h("tr", h("td"), heads)), h("tbody", keys.map(line))),
  );
}

function settingsView() {
  const differences = [];
  const shared = [];
  const kinds = [
    [WITH_RECIPE, "recipe", "recipes", "Recipe"],
    [EVALUATED, "conditions", "evaluations", "How it was evaluated"],
  ];
  for (const [runs, kind, name, alone] of kinds) {
    const differing = differingKeys(runs, kind);
    const same = keysOf(runs, kind).filter((key) => !differing.includes(key));
    if (differing.length) {
      differences.push(
        section(`Where the ${name} differ`, null, settingsTable(differing, runs, kind)),
      );
    }
    if (same.length) {
      const title = runs.length > 1 ? `What the ${name} share` : alone;
      shared.push(
        section(
          title,
          runs.length === 1 && runs[0].name,
          settingsTable(same, runs.slice(0, 1), kind),
        ),
      );
    }
  }
  return [differences, shared];
}
