// The list of questions, and the sentence that says how much of the run it holds.

function questionDetails(group) {
  const [first] = group.episodes;
  const hasSteps = group.run.groups[0].log !== group.run.groups.at(-1).log;
  const alone = first.cause ? briefCause(first.cause).toLowerCase() : verdictOf(group, first);
  return joined([
    hasSteps && stepName(group),
    group.episodes.length === 1 && alone,
    group.video && "video",
    countEpisodes([group], FILTERS.get("repairs").test) > 0 && "repaired",
  ]);
}

function questionButton(group, onclick) {
  const [asked] = group.question.slice(0, 200).split("\n");
  const dots = group.episodes.map((episode) => h(`i.${verdictOf(group, episode)}`));
  const [first] = group.episodes;
  const expected = expectedText(group, first);
  const gave = h("span.gave", answerOf(group, first), expected && h("small", ` ${expected}`));
  const text = h(
    "span.text",
    h("span.id", group.id),
    h("span.asked", asked),
    group.episodes.length === 1 && gave,
    h("span.dots", dots, h("small", questionDetails(group))),
  );
  return h("button", { onclick }, picture(group.originals[group.cover - 1].picture), text);
}

// Only the open question is a stop for the Tab key, so that the episode is one press away.
function markOpen(list, listed) {
  const open = listed.indexOf(view.group);
  [...list.children].forEach((button, place) => {
    button.setAttribute("aria-current", place === open);
    button.tabIndex = place === Math.max(0, open) ? 0 : -1;
  });
}

// This scrolls the list alone, where scrollIntoView would move the whole page.
function scrollToOpen(list) {
  const item = list.querySelector("[aria-current=true]");
  if (!item) return;
  const showing = (at, start, size, room) => {
    const isInSight = start >= at && start + size <= at + room;
    return isInSight ? at : start - (room - size) / 2;
  };
  const height = Math.min(list.clientHeight, innerHeight - list.getBoundingClientRect().top);
  const left = showing(list.scrollLeft, item.offsetLeft, item.offsetWidth, list.clientWidth);
  const top = showing(list.scrollTop, item.offsetTop, item.offsetHeight, height);
  list.scrollTo(left, top);
}

function leftOutNote(run) {
  const held = countEpisodes(run.groups);
  if (held === run.logged) return null;
  if (DATA.onlyIds) return "This report holds only the questions that were named with --id.";
  const all =
    run.logged == null
      ? "the run's logged episodes"
      : `the ${counted(run.logged)} that were logged`;
  return (
    `This report holds ${counted(held)} of ${all}, chosen to show each kind of outcome, ` +
    `so do not take rates from them. For others, use ${FOR_MORE}.`
  );
}

function listSummary(listed) {
  const { run } = view;
  const all = run.logged ?? countEpisodes(run.groups);
  const unfinished = unfinishedNote(run);
  const warnings = [
    unfinished && `The evaluation is at ${unfinished}.`,
    run.unanswered > 0 && `${plural(run.unanswered, "question")} got no reply.`,
    leftOutNote(run),
  ];
  return [
    `${counted(countEpisodes(listed, passes))} of ${plural(all, "episode")}. `,
    warnings.filter(Boolean).map((warning) => h("b", `${warning} `)),
    h("span.keys", "The ← and → keys move between questions."),
  ];
}
