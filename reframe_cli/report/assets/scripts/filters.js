// Which episodes are listed, and the controls that decide it.

function disagrees(group, episode) {
  const other = counterpart(group, view.beside);
  return other != null && verdictOf(other, other.episodes[0]) !== verdictOf(group, episode);
}

const FILTERS = new Map(
  Object.entries({
    wrong: {
      name: "Wrong answers",
      test: (group, episode) => verdictOf(group, episode) === "wrong",
    },
    repairs: { name: "Repairs", test: (_, episode) => episode.turns.some((turn) => turn.repair) },
    failed: {
      name: "Failed calls",
      test: (_, episode) =>
        episode.turns.some((turn) => turn.call?.error || turn.repair?.rejected?.error),
    },
    dropout: { name: "Dropout", test: (_, episode) => episode.turns.some((turn) => turn.hides) },
    differ: {
      name: "Only one is right",
      test: (group, episode) => view.beside != null && disagrees(group, episode),
    },
  }),
);

// A rollout has to pass every filter that is on.
function passes(group, episode) {
  if (view.cause && episode.cause !== view.cause) return false;
  return [...view.only].every((key) => FILTERS.get(key).test(group, episode));
}

function searchedText(group) {
  const written = group.episodes.flatMap((episode) => episode.turns.map((turn) => turn.text));
  const returned = group.episodes
    .flatMap(callsOf)
    .flatMap((call) => [call.output, call.error, ...call.pictures.map((each) => each.caption)]);
  const own = [...group.cells]
    .filter(([column]) => column !== "modality")
    .map(([, value]) => value);
  const texts = [
    group.id,
    group.question,
    ...group.answers,
    ...group.files,
    ...own,
    ...written,
    ...returned,
  ];
  return texts.join("\n").toLowerCase();
}

// The run's questions that the step, the column and the search leave. Each word must be found.
function questionsInScope() {
  const words = view.search.toLowerCase().split(/\s+/).filter(Boolean);
  const isFound = (group) => {
    group.searched ??= searchedText(group);
    return words.every((word) => group.searched.includes(word));
  };
  return view.run.groups
    .filter((group) => !view.step || group.log === view.step)
    .filter((group) => !view.column || (group.cells.get(view.column) ?? "(blank)") === view.value)
    .filter((group) => !words.length || isFound(group));
}

function countEpisodes(groups, test = () => true) {
  return sum(
    groups.map((group) => group.episodes.filter((episode) => test(group, episode)).length),
  );
}

// Lets go of the choices that cannot apply to the open run.
function settleChoices() {
  if (view.beside === view.run) view.beside = null;
  if (!view.beside) view.only.delete("differ");
  if (!view.run.groups.some((group) => group.log === view.step)) view.step = "";
  if (!CAUSES.has(view.cause)) view.cause = "";
  view.only = new Set([...view.only].filter((key) => FILTERS.has(key)));
}

// The same question stays open, if the other run has it.
function switchRun(run) {
  if (view.beside === run) view.beside = view.run;
  view.group = view.group && counterpart(view.group, run);
  view.rollout = null;
  view.run = run;
}

// Each control changes `view`, and then calls `changed`.
function runMenus(changed) {
  if (PLAYED.length < 2) return null;
  const named = PLAYED.map((run) => [run, run.name]);
  const runs = menu("Run", named, view.run, (run) => {
    switchRun(run);
    changed();
  });
  const sharesQuestions = (run) =>
    run === view.beside || view.run.groups.some((group) => counterpart(group, run));
  const others = PLAYED.filter((run) => run !== view.run && sharesQuestions(run));
  const options = [[null, "Compare with…"], ...others.map((run) => [run, `Beside ${run.name}`])];
  const beside = menu("Compare with", options, view.beside, (run) => {
    view.beside = run;
    changed();
  });
  return [runs, others.length > 0 && beside];
}

function stepMenu(changed) {
  const logs = new Map(view.run.groups.map((group) => [group.log, stepName(group)]));
  if (logs.size < 2) return null;
  const all = view.run.groups[0].step == null ? "All files" : "All steps";
  return menu("Step", [["", all], ...logs], view.step, (log) => {
    view.step = log;
    changed();
  });
}

function causeMenu(scope, changed) {
  const options = [["", "Any cause"]];
  for (const [cause, [name]] of CAUSES) {
    const count = countEpisodes(scope, (_, episode) => episode.cause === cause);
    if (count > 0 || cause === view.cause) options.push([cause, `${name} (${counted(count)})`]);
  }
  if (options.length < 2) return null;
  return menu("Cause", options, view.cause, (cause) => {
    view.cause = cause;
    changed();
  });
}

// A filter that no episode of any run would pass is not offered.
function filterChips(scope, changed) {
  const isOffered = (key, test) => {
    if (key === "differ") return view.beside != null;
    return key === "wrong" || view.only.has(key) || countEpisodes(DATA.groups, test) > 0;
  };
  const chip = (key, { name, test }) => {
    const label = [name, h("small", counted(countEpisodes(scope, test)))];
    return toggle(label, view.only.has(key), (on) => {
      if (on) view.only.add(key);
      else view.only.delete(key);
      changed();
    });
  };
  return [...FILTERS].map(([key, filter]) => isOffered(key, filter.test) && chip(key, filter));
}

function columnChip(changed) {
  if (!view.column) return null;
  return toggle(`${view.column}: ${view.value} ✕`, true, () => {
    view.column = "";
    view.value = "";
    changed();
  });
}

function filterControls(scope, changed) {
  return [
    runMenus(changed),
    stepMenu(changed),
    filterChips(scope, changed),
    causeMenu(scope, changed),
    columnChip(changed),
  ];
}
