// The episodes tab: the filters, the list of questions, and the one that is open.

// The first rollout that passes the filters, and one with a call if there is one.
function firstRollout(group) {
  const passing = group.episodes.filter((episode) => passes(group, episode));
  return group.episodes.indexOf(passing.find((episode) => episode.turns[0].call) ?? passing[0]);
}

function keyMove(event, list) {
  const isModified = event.altKey || event.metaKey || event.ctrlKey;
  if (isModified || !list.isConnected || event.target.closest("input, select, dialog")) return null;
  const vertical = list.contains(event.target) ? { ArrowUp: -1, ArrowDown: 1 } : {};
  return { ArrowLeft: -1, ArrowRight: 1, ...vertical }[event.key];
}

// Drawing controls again takes the focus from them, so it is given back to the same place.
function keepingFocus(container, draw) {
  const place = [...container.children].indexOf(document.activeElement);
  draw();
  container.children[place]?.focus({ preventScroll: true });
}

function episodesView() {
  const controls = h(".controls");
  const summary = h("p.about.summary");
  const list = h("nav.questions", { "aria-label": "Questions" });
  const detail = h("article.card.detail");
  const buttons = new Map();
  let listed = [];

  function detailView() {
    if (view.lost) return h("p.empty.lost", `${view.lost} Choose a question from the list.`);
    if (!view.group) return h("p.empty", "No episode here matches. Let go of a filter.");
    const isUnlisted = !listed.includes(view.group);
    const note =
      isUnlisted && h("p.notice", "In this run, this question does not pass the filters.");
    return [note, episodeView(chooseRollout)];
  }

  function drawDetail() {
    markOpen(list, listed);
    fill(detail, detailView());
    writeAddress();
    queueMicrotask(() => scrollToOpen(list)); // by when the list is on the page
  }

  function open(group) {
    view.lost = null;
    view.group = group;
    view.rollout = group && firstRollout(group);
    drawDetail();
  }

  function chooseRollout(place) {
    view.rollout = place;
    drawDetail();
    detail.querySelector(".rollout[aria-pressed=true]").focus({ preventScroll: true });
  }

  function buttonOf(group) {
    if (!buttons.has(group))
      buttons.set(
        group,
        questionButton(group, () => open(group)),
      );
    return buttons.get(group);
  }

  function drawList() {
    settleChoices();
    const scope = questionsInScope();
    listed = scope.filter((group) => group.episodes.some((episode) => passes(group, episode)));
    keepingFocus(controls, () => fill(controls, filterControls(scope, changed)));
    fill(summary, listSummary(listed));
    fill(list, listed.map(buttonOf));
  }

  // The open rollout stays open if it still passes. So does the question after a change of run,
  // even where the other run's answer to it does not pass.
  function changed() {
    const { group, rollout } = view;
    const isOtherRun = group != null && rollout == null;
    drawList();
    const isListed = listed.includes(group);
    if (isListed && rollout != null && passes(group, group.episodes[rollout])) {
      drawDetail();
    } else if (isOtherRun && !isListed) {
      view.rollout = 0;
      drawDetail();
    } else {
      open(isListed ? group : (listed[0] ?? null));
    }
  }

  function searched(event) {
    view.search = event.target.value;
    // A whole id opens its own question, though others may hold the same text.
    const named = view.run.groups.find((group) => group.id === view.search.trim());
    if (named && named.id !== view.group?.id) Object.assign(view, { group: named, rollout: 0 });
    view.lost = null;
    changed();
  }

  document.onkeydown = (event) => {
    const move = keyMove(event, list);
    const next = move && listed[listed.indexOf(view.group) + move];
    if (!next) return;
    event.preventDefault();
    if (list.contains(event.target)) buttonOf(next).focus({ preventScroll: true });
    open(next);
  };

  const search = h("input", {
    type: "search",
    value: view.search,
    placeholder: "Question, answer, file or id",
    "aria-label": "Search",
    oninput: searched,
  });
  drawList();
  if (view.group || view.lost) drawDetail();
  else open(listed[0] ?? null);
  return [
    h(".chips.filters", controls, h("span.gap"), search),
    summary,
    h(".browser", list, detail),
  ];
}
