// What the reader has chosen, and the address that names it. Every tab shares this one `view`.
//
// The address names a question by its run, its log and its id, and has a key that covers the
// rollouts. So it opens the same ones in a later report, or else says that they are not there.

const TEXT_CHOICES = ["step", "cause", "column", "value", "search", "split"];

const view = {
  tab: "",
  run: PLAYED.find((run) => !isAimOnly(run)) ?? PLAYED[0],
  beside: null, // the run whose episode stands beside the open one
  group: null,
  rollout: null, // its place in the group
  only: new Set(), // the filters that are pressed
  lost: null, // what a link asked for and this report does not hold
  ...Object.fromEntries(TEXT_CHOICES.map((name) => [name, ""])),
};

function linkTo(tab, choices) {
  const given = Object.entries(choices).filter(([, value]) => value != null && value !== "");
  const query = new URLSearchParams(given).toString();
  return query ? `#${tab}?${query}` : `#${tab}`;
}

function writeAddress() {
  if (view.lost) return; // the link stays as it was given
  const { group } = view;
  const choices = {
    run: view.run?.name,
    log: group?.log,
    id: group?.id,
    rollout: group && view.rollout + 1,
    key: group?.key,
    beside: view.beside?.name,
    only: [...view.only].join(),
    ...Object.fromEntries(TEXT_CHOICES.map((name) => [name, view[name]])),
  };
  history.replaceState(null, "", linkTo(view.tab, choices));
}

// An address that names only a tab leaves every other choice as it is.
function readAddress() {
  const [, tab, rest] = location.hash.match(/^#?([a-z]*)([^]*)$/);
  view.tab = tab;
  if (!rest) return;
  const asked = new URLSearchParams(rest.startsWith("?") ? rest : "");
  for (const name of TEXT_CHOICES) view[name] = asked.get(name) ?? "";
  view.only = new Set(asked.get("only")?.split(","));
  view.beside = PLAYED.find((run) => run.name === asked.get("beside")) ?? null;
  view.group = null;
  view.rollout = null;
  view.lost = rest.startsWith("?")
    ? openLinked(asked)
    : "The link is from an older report, which named a question by its place in the list.";
}

// Opens what a link names, or returns why that cannot be done.
function openLinked(asked) {
  const name = asked.get("run");
  const runs = PLAYED.filter((run) => name == null || run.name === name);
  if (name != null && !runs.length) return `This report holds no episodes of the run “${name}”.`;
  if (name != null) view.run = runs[0];
  if (!asked.has("id")) return null;

  const inLog = (group) => !asked.has("log") || group.log === asked.get("log");
  const groups = runs.flatMap((run) => run.groups).filter(inLog);
  const named = groups.filter((group) => group.id === asked.get("id"));
  const key = asked.get("key");
  const group = key ? groups.find((each) => each.key === key) : named[0];
  const question = `question “${asked.get("id")}”`;
  if (!group && named.length)
    return `The rollouts of ${question} have changed since the link was made.`;
  if (!group)
    return `This report does not hold ${question}. If the run logged it, use ${FOR_MORE}.`;

  const rollout = Number(asked.get("rollout") ?? 1) - 1;
  if (!group.episodes[rollout])
    return `There is no rollout ${asked.get("rollout")} of ${question}.`;
  view.run = group.run;
  view.group = group;
  view.rollout = rollout;
  return null;
}
