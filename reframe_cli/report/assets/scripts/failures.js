// The failures tab: wrong answers by cause, and scores by any column of the rows.
//
// A tally is {n, score, causes}. It counts every episode, whether or not the page holds it.

const COUNTED = DATA.runs.filter((run) => run.failures);
const FEW_VALUES = 20;

const wrongIn = (tally) => sum(Object.values(tally.causes));

// A link to those episodes of a tally that `filters` pick out, if the page has any of the run's.
function episodesLink(run, filters, text) {
  if (!run.groups.length || filters.cause === "no_reply") return h("span", text);
  const choices = { run: run.name, step: run.failures.log, split: view.split, ...filters };
  return h("a", { href: linkTo("episodes", choices) }, text);
}

function whatIsCounted(run) {
  const { n, step, partial } = run.failures;
  if (step == null && unfinishedNote(run))
    return `${counted(n)} of ${plural(run.total, "question")}, unfinished`;
  if (step == null) return plural(n, "question");
  return `${partial ? "the first " : ""}${plural(n, "episode")} logged at step ${step}`;
}

const tallyHeads = () => COUNTED.map((run) => [run.name, h("small", whatIsCounted(run))]);

function countCell(run, count, filters) {
  const share = (100 * count) / run.failures.n;
  const number = count > 0 && filters ? episodesLink(run, filters, counted(count)) : counted(count);
  return h(
    "td.score",
    { "data-label": run.name },
    h("b", number),
    h("span.interval", `${fixed(share)}%`),
    scoreBar([share], [0, 100]),
  );
}

function causeRow(cause) {
  const [name, about] = CAUSES.get(cause);
  const cells = COUNTED.map((run) => countCell(run, run.failures.causes[cause] ?? 0, { cause }));
  return h(
    "tr",
    { "data-cause": cause },
    h("th", { scope: "row" }, name, h("small", about)),
    cells,
  );
}

function causeNotes(run) {
  const { n, withoutEvidence, step } = run.failures;
  const notes = [
    withoutEvidence > 0 &&
      `${counted(withoutEvidence)} of ${counted(n)} have no evidence marked, so the aim at ` +
        "those is not known. Give boxes_px or spans_s, or run reframe ground.",
    step == null &&
      n < run.asked &&
      `${counted(run.asked - n)} episodes cannot be read, and are not counted.`,
    isAimOnly(run) && `It was ${AIM_ONLY}, so expect few answers.`,
    run.judged && "Right and wrong follow the judge's verdicts, which are model-labelled.",
    run.benchmark && "Each question counts once here, which a benchmark's own metric may not do.",
  ];
  return notes.filter(Boolean).map((note) => h("p.about", `${run.name}: ${note}`));
}

const gatedNote = (run) =>
  h("p.about", `${run.name} is not counted, since the gate helped it. Evaluate its model.`);

function causesSection() {
  const occurs = (cause) => COUNTED.some((run) => run.failures.causes[cause]);
  const causes = [...CAUSES.keys()].filter((cause) => MAIN_CAUSES.includes(cause) || occurs(cause));
  const wrong = COUNTED.map((run) => countCell(run, wrongIn(run.failures), { only: "wrong" }));
  const right = COUNTED.map((run) => countCell(run, run.failures.n - wrongIn(run.failures)));
  const rows = [
    causes.map(causeRow),
    h("tr.total", h("th", { scope: "row" }, "All wrong answers"), wrong),
    h(
      "tr",
      h("th", { scope: "row" }, "Right answers", h("small", "A grade of 0.5 or more.")),
      right,
    ),
  ];
  return section(
    "Why answers are wrong",
    "Each wrong answer has one cause. Press a number to see its episodes.",
    figuresTable("causes", tallyHeads(), rows),
    COUNTED.map(causeNotes),
    GATED.filter((run) => !run.failures).map(gatedNote),
  );
}

// `filters` pick out the tally's episodes, if any can.
function splitCell(run, tally, filters) {
  if (!tally) return scoreCell(null, run.name);
  const link = (more, text) =>
    filters ? episodesLink(run, { ...filters, ...more }, text) : h("span", text);
  const causes = Object.entries(tally.causes).sort((a, b) => b[1] - a[1]);
  const links = causes.map(([cause, count]) =>
    link({ cause }, `${briefCause(cause)}: ${counted(count)}`),
  );
  return scoreCell(
    tally.score,
    run.name,
    [0, 100],
    h("span.links", link({}, `n\u00a0=\u00a0${counted(tally.n)}`), links),
  );
}

function splitTable(column) {
  const splits = COUNTED.map((run) => run.failures.columns.find(({ name }) => name === column));
  const values = unique(splits.flatMap((split) => split?.values.map(({ value }) => value) ?? []));
  const row = (head, cellOf) =>
    h(
      "tr",
      h("th", { scope: "row" }, head),
      COUNTED.map((run, place) => cellOf(run, splits[place])),
    );
  const valueRow = (value) =>
    row(value, (run, split) => {
      const tally = split?.values.find((each) => each.value === value);
      return splitCell(run, tally, { column, value });
    });
  const hasOthers = splits.some((split) => split?.others);
  const othersRow =
    hasOthers &&
    row(
      ["All other values", h("small", "reframe eval --rescore DIR --by COLUMN scores each.")],
      (run, split) => splitCell(run, split?.others, null),
    );
  return figuresTable("split", tallyHeads(), [values.map(valueRow), othersRow]);
}

function splitSection() {
  const splits = COUNTED.flatMap((run) => run.failures.columns);
  const columns = unique(splits.map(({ name }) => name));
  const isTelling = ({ values }) => values.length > 1 && values.length <= FEW_VALUES;
  if (!columns.includes(view.split)) view.split = (splits.find(isTelling) ?? splits[0]).name;
  const table = h("div", splitTable(view.split));
  const chooser = menu(
    "Column",
    columns.map((name) => [name, name]),
    view.split,
    (name) => {
      view.split = name;
      fill(table, splitTable(name));
      writeAddress();
    },
  );
  const hasIntervals = COUNTED.some((run) => run.failures.score.length > 1);
  const interval = hasIntervals ? ", with its 95% interval" : "";
  const about = `The mean grade of the rows with each value, in percent${interval}.`;
  return section("Scores by column", about, h("label.chips", "Split by", chooser), table);
}

const failuresView = () => [causesSection(), splitSection()];
