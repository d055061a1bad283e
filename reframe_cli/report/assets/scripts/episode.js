// The open question: one rollout of it, or two runs' side by side.

const MANY_CALLS = 4;

// An evaluation of the user's rows, and `ask`, have one log, whose name says nothing.
function whereLogged({ run, step, log }) {
  if (step != null) return `${run.name} · step ${step}`;
  return joined([run.name, !["eval", "trajectory"].includes(log) && log]);
}

// These are on the page already, as the question, its answer and its files.
const SHOWN_CELLS = ["question", "answer", "modality", "image", "video"];

function questionHeader(group) {
  const [asked, ...options] = group.question.split("\n");
  const cells = [...group.cells].filter(([column]) => !SHOWN_CELLS.includes(column));
  const facts = [...group.files, ...cells.map(([column, value]) => `${column}: ${value}`)];
  return h(
    "header",
    h("small", joined([whereLogged(group), `question ${group.id}`])),
    h(
      ".question",
      h("h2", asked),
      options.length > 0 &&
        h(
          "p",
          options.map((line) => [h("span", line), "\n"]),
        ),
    ),
    facts.length > 0 &&
      h(
        "p.facts",
        facts.map((fact) => h("small", fact)),
      ),
  );
}

function episodeNotes(group, episode) {
  const unread =
    "This run spoke its own dialect, which was not imported, so its calls are only text. " +
    `If you trust it, add --dialect ${group.unread} to reframe report.`;
  return [group.unread && h("p.notice", unread), pictureNotes(group, episode)];
}

function shownView(group, episode) {
  const marks = marksOf(group, episode);
  const sizes = unique(
    group.originals.map((original) => pixels(DATA.pictures[original.picture].size)),
  );
  const count = plural(group.originals.length, group.video ? "frame" : "image");
  const about = joined(
    [group.originals.length > 1 && count, sizes.length === 1 && `${sizes[0]} pixels`],
    " of ",
  );
  return h(
    ".shown",
    h("h3", "What it was shown", h("small", about)),
    group.video && videoTimeline(group, episode),
    originalsView(group, marks),
    markKey(marks),
  );
}

// A long episode at a glance: a button that leads to each call.
function outlineView(episode, steps) {
  const turns = steps.querySelectorAll(".step.turn");
  const button = (call, place) => {
    const onclick = () => turns[place].scrollIntoView();
    const name = `${place + 1} ${call.name}${call.error ? ", failed" : ""}`;
    return h(call.error ? "button.chip.failed" : "button.chip", { onclick }, name);
  };
  return h(".chips.outline", callsOf(episode).map(button));
}

const isLong = (episode) => callsOf(episode).length >= MANY_CALLS;

function didView(group, place) {
  const episode = group.episodes[place];
  const which = group.rollouts > 1 && h("small", `rollout ${place + 1} of ${group.rollouts}`);
  const steps = stepsView(group, episode);
  const glanced = isLong(episode) && outlineView(episode, steps);
  return h(".did", h("h3", "What it did", which), glanced, steps);
}

// How an episode ended, which would otherwise be below the fold.
function outcomeView(group, episode) {
  const wrote = !episode.prediction && episode.turns.at(-1).text.trim();
  return [
    answerLine(group, episode),
    episode.cause && h("small", CAUSES.get(episode.cause)[0], wrote && `. It wrote: ${wrote}`),
  ];
}

function singleView(group, place) {
  const episode = group.episodes[place];
  const reward = group.answers.length > 0 && rewardView(group, episode);
  return [
    h(".verdicts", outcomeView(group, episode)),
    episodeNotes(group, episode),
    h(
      isLong(episode) ? ".stage.long" : ".stage",
      shownView(group, episode),
      didView(group, place),
      reward,
    ),
  ];
}

function sideHead(group, place) {
  return h("div", h("h3", whereLogged(group)), outcomeView(group, group.episodes[place]));
}

function sideView(group, place) {
  const episode = group.episodes[place];
  return h(
    ".side",
    h("h3.whose", whereLogged(group)),
    episodeNotes(group, episode),
    shownView(group, episode),
    didView(group, place),
  );
}

// The other run's side is its first rollout.
function pairView(group, place) {
  const other = counterpart(group, view.beside);
  if (!other) {
    const note = `This report holds no episode of this question from ${view.beside.name}.`;
    return [h("p.notice", note), singleView(group, place)];
  }
  return [
    h(".pair.verdicts", sideHead(group, place), sideHead(other, 0)),
    h(".pair.sides", sideView(group, place), sideView(other, 0)),
  ];
}

function episodeView(onChoose) {
  const { group, rollout } = view;
  const body = view.beside ? pairView(group, rollout) : singleView(group, rollout);
  return [questionHeader(group), rolloutsView(group, onChoose), body];
}
