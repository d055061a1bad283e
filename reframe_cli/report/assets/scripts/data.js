// The runs, and what can be asked of them and their episodes. A group is one question's rollouts.

const DATA = JSON.parse(document.getElementById("data").textContent);
const PALETTE = [
  "#2f6fed",
  "#e8710a",
  "#a142f4",
  "#12a187",
  "#d9306b",
  "#8a9a12",
  "#22a7d9",
  "#8d6e63",
];
const DASHES = ["", "6 3", "2 3"];
const RIGHT_FROM = 0.5;

// Names come from users, so they are kept in maps, where "constructor" is a name like any other.
for (const run of DATA.runs) {
  run.curves = new Map(Object.entries(run.curves));
  run.recipe = new Map(Object.entries(run.recipe));
  run.conditions = new Map(Object.entries(run.conditions));
  run.groups = [];
}
for (const group of DATA.groups) {
  group.run = DATA.runs[group.run];
  group.run.groups.push(group);
  group.cells = new Map(group.cells);
}

const TRAINED = DATA.runs.filter((run) => run.curves.size > 0);
const PLAYED = DATA.runs.filter((run) => run.groups.length > 0);
TRAINED.forEach((run, place) => {
  run.colour = PALETTE[place % PALETTE.length];
  run.dash = DASHES[Math.floor(place / PALETTE.length) % DASHES.length];
});

const runNamed = (name) => DATA.runs.find((run) => run.name === name);
const isAimOnly = (run) => run.recipe.get("algorithm.answer_after_calls") === "false";
const stepName = (group) => (group.step == null ? group.log : `Step ${group.step}`);
const callsOf = (episode) => episode.turns.map((turn) => turn.call).filter(Boolean);
const advantageOf = (episode) => episode.turns.find((turn) => turn.advantage != null)?.advantage;
const unboxed = (answer) => answer.replace(/^\\boxed\{([^]*)\}$/, "$1");

function verdictOf(group, episode) {
  if (!group.answers.length) return "unscored";
  return episode.grade >= RIGHT_FROM ? "right" : "wrong";
}

// A run's colour in the charts. Where there are none, it would stand for nothing.
function swatch(run) {
  const style = { background: run?.colour ?? "var(--line)" };
  return TRAINED.length > 0 && h("i.swatch", { style });
}

// An episode's answer, coloured, with a sign for those who cannot see the colour.
function answerOf(group, episode) {
  const verdict = verdictOf(group, episode);
  const sign = { right: "✓ ", wrong: "✗ ", unscored: "" }[verdict];
  return h(`b.${verdict}`, sign + (episode.prediction || "none given"));
}

function expectedText(group, episode) {
  const fallsShort = group.answers.length > 0 && episode.grade < 1;
  return fallsShort && `expected ${group.answers.map(unboxed).join(" or ")}`;
}

// Another run's group for the same question: from the same step if it has that, or else its last.
function counterpart(group, run) {
  run.bySame ??= Map.groupBy(run.groups, (other) => other.same);
  const found = run.bySame.get(group.same) ?? [];
  return found.find((other) => other.log === group.log) ?? found.at(-1);
}

// What an evaluation has left to ask, if anything.
function unfinishedNote(run) {
  if (run.total == null || run.finished) return null;
  return `${counted(run.asked)} of ${plural(run.total, "question")}, unfinished`;
}
