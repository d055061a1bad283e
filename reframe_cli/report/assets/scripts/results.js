// The results tables of the overview.

const DIFFERENCES_NAMED = 3;

// What a row is ranked by: a demo's model has two accuracies, and an evaluation has one.
function headline({ scores }) {
  const shown = scores.accuracy
    ? [scores.accuracy]
    : [scores.image_accuracy, scores.video_accuracy];
  return shown.every(Boolean) ? mean(shown.map(([value]) => value)) : null;
}

// Only rows that answered all of the same questions are ranked.
function isHighest(row) {
  const isRanked = (other) =>
    other.test && other.test === row.test && !other.unasked && headline(other) != null;
  const values = DATA.results.filter(isRanked).map(headline);
  return isRanked(row) && unique(values).length > 1 && headline(row) === Math.max(...values);
}

function settingText(run, key) {
  const value = run.conditions.get(key);
  if (key === "env.prompts") return "prompts differ"; // its value is only a fingerprint
  return value === "null" ? `${key} not set` : `${key}=${value}`;
}

// The first few settings in which an evaluation differs from the others.
function differencesOf(run) {
  const keys = differingKeys(EVALUATED, "conditions").filter((key) => /^(env\.|--)/.test(key));
  const own = keys.filter((key) => run?.conditions.has(key));
  const named = own.slice(0, DIFFERENCES_NAMED).map((key) => settingText(run, key));
  const others = own.length - named.length;
  return joined([...named, others > 0 && `and ${others} more under Settings`], ", ");
}

function rowWarnings(row) {
  const asked = row.n + row.failed;
  return [
    row.unasked > 0 && `${counted(asked)} of ${counted(asked + row.unasked)}, unfinished`,
    row.failed > 0 && `${row.failed} got no reply`,
    row.unjudged > 0 &&
      `The judge failed on ${plural(row.unjudged, "answer")}, scored strictly instead`,
    ...(row.notices ?? []),
  ].filter(Boolean);
}

function rowName(row) {
  return [!row.part && swatch(runNamed(row.name)), row.name];
}

function rowHead(row) {
  const about = joined(
    [STAGES.get(row.stage), row.about, row.metric, row.n != null && `n\u00a0=\u00a0${row.n}`],
    ", ",
  );
  const differences = row.part || row.stage ? "" : differencesOf(runNamed(row.name));
  const highest = row.stage ? "best overall" : "highest";
  return [
    rowName(row),
    isHighest(row) && [" ", h("span.badge", highest)],
    h("small", about),
    differences !== "" && h("small", differences),
    rowWarnings(row).map((warning) => h("small.wrong", warning)),
  ];
}

function scoreTable(rows, keys, words, headOf) {
  const ranges = keys.map((key) => {
    const values = rows.flatMap((row) => row.scores[key] ?? []);
    return [Math.min(0, ...values), Math.max(100, ...values)];
  });
  const titles = keys.map((key) => words[key][0]);
  const line = (row) => {
    const cells = keys.map((key, place) =>
      scoreCell(row.scores[key], titles[place], ranges[place]),
    );
    return h(row.part ? "tr.part" : "tr", h("th", { scope: "row" }, headOf(row)), cells);
  };
  return figuresTable("results", titles, rows.map(line));
}

// The columns that any of the rows has, and what each means.
function explainedTable(rows, words, headOf, leftOut = []) {
  const isShown = (key) => !leftOut.includes(key) && rows.some((row) => row.scores[key]);
  const keys = Object.keys(words).filter(isShown);
  const entry = (key) => h("div", h("dt", words[key][0]), h("dd", words[key][1]));
  return [scoreTable(rows, keys, words, headOf), h("dl.glossary", keys.map(entry))];
}

function scoresSection(rows) {
  const isOfOneKind = ({ scores }) =>
    scores.accuracy && !(scores.image_accuracy && scores.video_accuracy);
  const scored = rows.filter((row) => Object.keys(row.scores).length > 0);
  const leftOut = scored.every(isOfOneKind) ? ["image_accuracy", "video_accuracy"] : [];
  const hasIntervals = rows.some((row) =>
    Object.values(row.scores).some((score) => score.length > 1),
  );
  const about = [
    hasIntervals ? "In percent, with 95% intervals from resampling the questions." : "In percent.",
    rows.some((row) => row.stage && isHighest(row)) &&
      " The best has the highest mean of images and video.",
  ];
  return section("Results", about, explainedTable(rows, SCORES, rowHead, leftOut));
}

function habitsSection(rows) {
  const watched = rows.filter((row) => Object.keys(HABITS).some((key) => row.scores[key]));
  if (!watched.length) return null;
  const table = explainedTable(watched, HABITS, rowName);
  return section("How it uses its tools", "In percent, except for the tokens.", table);
}

function studiesSection(rows) {
  const studies = rows.flatMap(({ name, part, studies }) =>
    studies.map((study) => ({ name, part, ...study })),
  );
  if (!studies.length) return null;
  const headOf = (study) => [
    rowName(study),
    h(
      "small",
      joined(
        [study.video ? "video" : "images", study.n != null && `n\u00a0=\u00a0${study.n}`],
        ", ",
      ),
    ),
  ];
  const about =
    "Accuracy by what the model is given. In the last three the call is the same, " +
    "and only the pixels that come back differ.";
  return section(
    "Does it use what it sees?",
    about,
    scoreTable(studies, Object.keys(CONDITIONS), CONDITIONS, headOf),
  );
}

function resultsView() {
  const rows = DATA.results;
  return rows.length > 0 && [scoresSection(rows), habitsSection(rows), studiesSection(rows)];
}
