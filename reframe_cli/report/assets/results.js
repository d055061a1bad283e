// The results table, and the table of settings.

function scoreCell(score, label, [least, most]) {
  if (!score) return h("td.score.none", { "data-label": label }, "\u2013");
  const [value, low, high] = score;
  const at = (number) => `${(100 * (number - least)) / (most - least)}%`;
  const span = (from, to) => ({ left: at(from), width: at(least + to - from) });
  return h("td.score", { "data-label": label },
    h("b", fixed(value)),
    h("span.interval", low != null && `${fixed(low)} to ${fixed(high)}`),
    h("span.track",
      h(value < 0 ? "i.bar.loss" : "i.bar", { style: span(Math.min(0, value), Math.max(0, value)) }),
      least < 0 && h("i.zero", { style: { left: at(0) } }),
      low != null && h("i.whisker", { style: span(low, high) })));
}

function scoreTable(rows, columns, words) {
  const ranges = columns.map((key) => rows.flatMap((row) => row.scores[key] ?? []))
    .map((values) => [Math.min(0, ...values), Math.max(100, ...values)]);
  const line = (row) => h(row.part ? "tr.part" : "tr",
    h("th", { scope: "row" },
      !row.part && swatch(TRAINED.find((run) => run.name === row.name)), row.name,
      h("small", [row.about, row.metric, row.n != null && `n\u00a0=\u00a0${row.n}`].filter(Boolean).join(", ")),
      row.failed > 0 && h("small.wrong", `${row.failed} got no reply`),
      row.unasked > 0 && h("small.wrong", `${row.unasked} have not been asked yet`),
      row.unjudged > 0 && h("small.wrong", `The judge failed on ${plural(row.unjudged, "answer")}, scored strictly instead`),
      row.notices?.map((notice) => h("small.wrong", notice))),
    columns.map((key, place) => scoreCell(row.scores[key], words[key][0], ranges[place])));
  const head = h("tr", h("td"), columns.map((key) => h("th", { scope: "col" }, words[key][0])));
  return h(".card.scroll", h(columns.length <= 5 ? "table.results.roomy" : "table.results",
    { style: { "--columns": columns.length } }, h("thead", head), h("tbody", rows.map(line))));
}

function resultsView() {
  const rows = DATA.results;
  if (!rows.length) return null;
  const oneModality = rows.every(({ scores }) => scores.accuracy && !(scores.image_accuracy && scores.video_accuracy));
  const isShown = (key) => rows.some((row) => row.scores[key]) && !(oneModality && ["image_accuracy", "video_accuracy"].includes(key));
  const explained = (shown, words) => {
    const columns = Object.keys(words).filter(isShown);
    const glossary = h("dl.glossary", columns.map((key) => h("div", h("dt", words[key][0]), h("dd", words[key][1]))));
    return [scoreTable(shown, columns, words), glossary];
  };
  const watched = rows.filter((row) => Object.keys(HABITS).some((key) => row.scores[key]))
    .map(({ name, part, scores }) => ({ name, part, scores }));
  const ranged = rows.some((row) => Object.values(row.scores).some((score) => score.length > 1));
  const studies = rows.flatMap(({ name, part, studies }) =>
    studies.map((study) => ({ name, part, about: study.video ? "video" : "images", ...study })));
  return [
    section("Results", `In percent${ranged ? ", with 95% intervals from resampling the questions" : ""}.`, explained(rows, SCORES)),
    watched.length > 0 && section("How it plays", null, explained(watched, HABITS)),
    studies.length > 0 && section("Does it use what it sees?",
      "Accuracy by what the model is given. In the last three the call is the same, and only the pixels that come back differ.",
      scoreTable(studies, Object.keys(CONDITIONS), CONDITIONS)),
  ];
}

function settingsView() {
  const runs = DATA.runs.filter((run) => Object.keys(run.recipe).length);
  const keys = unique(runs.flatMap((run) => Object.keys(run.recipe)));
  const differing = keys.filter((key) => unique(runs.map((run) => run.recipe[key])).length > 1);
  const table = (shown, columns) => h(".card.scroll", h("table.settings",
    columns.length > 1 && h("thead", h("tr", h("td"), columns.map((run) => h("th", swatch(run), run.name)))),
    h("tbody", shown.map((key) =>
      h("tr", h("th", { scope: "row" }, key), columns.map((run) => h("td", run.recipe[key] ?? "\u2013")))))));
  const shared = keys.filter((key) => !differing.includes(key));
  return [
    differing.length > 0 && section("Where the recipes differ", null, table(differing, runs)),
    section(runs.length > 1 ? "What they share" : "Recipe", null, table(shared, runs.slice(0, 1))),
  ];
}
