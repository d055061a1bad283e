// One question: its rollouts side by side, and one of them turn by turn.

const isWrong = (group, episode) => group.answers.length > 0 && episode.reward.answer < 0.5;
const verdictOf = (group, episode) => (group.answers.length ? (episode.reward.answer >= 0.5 ? "right" : "wrong") : "unscored");
const advantageOf = (episode) => episode.turns.find((turn) => turn.advantage != null)?.advantage;
const unboxed = (answer) => answer.replace(/^\\boxed\{([^]*)\}$/, "$1");
const SIGNS = { right: "\u2713", wrong: "\u2717", unscored: "" };

function rolloutsView(group, current, choose, matches) {
  if (group.episodes.length < 2) return null;
  const most = Math.max(1, ...group.episodes.map((episode) => Math.abs(advantageOf(episode) ?? 0)));
  const trained = group.episodes.some((episode) => advantageOf(episode) != null);
  const card = (episode) => {
    const place = group.episodes.indexOf(episode), advantage = advantageOf(episode), verdict = verdictOf(group, episode);
    const calls = episode.turns.filter((turn) => turn.call), failed = calls.some((turn) => turn.call.error);
    return h(matches(group, episode) ? "button.rollout" : "button.rollout.faint",
      { "aria-pressed": place === current, "aria-label": `Rollout ${place + 1}, ${verdict}`, onclick: () => choose(place) },
      glance(group, episode),
      h("span.row", h(`b.${verdict}`, `${SIGNS[verdict]} ${episode.prediction || "none"}`),
        !group.unread && h(failed ? "small.wrong" : "small", failed ? "failed" : calls.length ? plural(calls.length, "call") : "no call")),
      h("span.row", h("small", "reward"), h("span", fixed(episode.reward.total, 2))),
      advantage != null && [h("span.row", h("small", "advantage")), h("span.row", signedBar(advantage, most), h("b.advantage", signed(advantage)))]);
  };
  const split = group.episodes.some((episode) => episode.drops);
  const subgroup = (drops) => {
    const members = group.episodes.filter((episode) => episode.drops === drops);
    const name = !split ? "All rollouts" : drops ? "Dropout on" : "Dropout off";
    return members.length > 0 && h(drops ? ".subgroup.drops" : ".subgroup",
      h("h4", name, h("small", `mean reward ${fixed(mean(members.map((episode) => episode.reward.total)), 2)}`)),
      h(".rollouts", members.map(card)));
  };
  return h(".group",
    h("h3", `${group.episodes.length} rollouts of this question`),
    h("p.about", trained && "Training makes a rollout more likely if its advantage is above zero, and less likely if below. ",
      split && "In the subgroup with dropout, the originals vanish after the first successful call."),
    h(".subgroups", subgroup(false), subgroup(true)));
}

function tokensView(turn) {
  const chance = (logprob) => (logprob == null ? "unknown" : `${brief(100 * Math.exp(logprob))}%`);
  const teacherName = turn.route ? `${turn.route} teacher` : "teacher", has = (mark) => turn.tokens.some((token) => token[1] === mark);
  const readout = h("p.readout", has("S") && `Colour: how the ${teacherName} rates each token, against the student. `,
    has("I") && "Purple: injected, for the student to imitate.");
  const token = ([piece, mark, student, teacher]) => {
    const gap = mark === "S" && student != null && teacher != null ? teacher - student : null;
    const kind = mark === "I" ? "injected" : gap == null ? "glue" : gap < 0 ? "down" : "up";
    const title = kind === "glue" ? "Not trained on"
      : kind === "injected" ? `Injected, and imitated. Teacher ${chance(teacher)}`
      : `Student ${chance(student)}, ${teacherName} ${chance(teacher)}: a log ratio of ${signed(gap)}`;
    const strength = `${Math.round(70 * Math.sqrt(Math.min(1, Math.abs(gap ?? 0) / 5)))}%`;
    const tell = () => fill(readout, h("code", JSON.stringify(piece)), ` ${title}`);
    return h(`span.token.${kind}`, { title, style: { "--strength": strength }, onpointerenter: tell }, piece);
  };
  return [
    h("pre.said.tokens", turn.tokens.map(token), turn.more > 0 && ` [\u2026 ${plural(turn.more, "more token")}]`),
    has("S") && h(".key", "less likely", h("i.scale"), "more likely"),
    readout,
  ];
}

function whyRepaired({ rejected, iou, needed }, call) {
  if (!rejected) return "It made no call, so one was injected.";
  if (rejected.error) return `Its call would have failed. ${rejected.error}`;
  if (call && rejected.name !== call.name) return `It called ${rejected.name}, where ${call.name} was due.`;
  if (iou != null && iou < needed) return `Its call overlaps the evidence by ${fixed(iou, 2)}, and the gate asks for ${needed}.`;
  return "Its call was replaced.";
}

function turnView(group, episode, turn, place) {
  const { call, repair } = turn, last = place === episode.turns.length - 1;
  const step = (kind, title, ...body) => h(`li.step.${kind}`, h("h4", title), body);
  const text = h("pre.said", turn.text, repair && h("ins", (turn.text && !repair.cut ? "\n" : "") + repair.injected),
    !turn.text && !repair && h("small", "(nothing)"));
  const advantage = turn.advantage != null && h("small", `advantage ${signed(turn.advantage)}`);
  const hidden = group.originals.slice(0, 8).map((original) => picture(original.picture));
  return [
    repair && step("rejected", "The gate steps in", h("p", whyRepaired(repair, call)),
      repair.cut.trim() !== "" && h("pre.said", h("del", repair.cut.trim())),
      repair.rejected?.pictures.length > 0 && [h("small", "It would have got:"), returnedView(repair.rejected, "rejected")]),
    step("turn", [`Turn ${place + 1}${repair ? ", as repaired" : ""}`, advantage], turn.tokens ? tokensView(turn) : text),
    call?.error && step("failed", `The ${call.name} call failed`, h("p", call.error)),
    call && !call.error && step(repair ? "injected" : "proposed", `What ${repair ? "the injected " : ""}${call.name} returned`,
      call.output !== "" && h("pre.said", call.output), returnedView(call, repair ? "injected" : "proposed")),
    turn.hides && step("dropout", `Dropout hid ${group.video ? `all ${group.originals.length} frames` : group.originals.length > 1 ? "the original images" : "the original image"}`,
      h(".hidden", h("span.veiled", hidden), h("p", "From here on it sees only what its calls returned."))),
    last && answerView(group, episode),
  ];
}

function answerView(group, episode) {
  const verdict = verdictOf(group, episode), faults = (episode.faults ?? []).map((fault) => FAULTS.get(fault) ?? fault);
  return h(`li.step.${verdict}`,
    h("h4", { right: "Right answer", wrong: "Wrong answer", unscored: "Answer" }[verdict]),
    h("p.answer", h(`b.${verdict}`, `${SIGNS[verdict]} ${episode.prediction || "none given"}`),
      verdict === "wrong" && h("span", `expected ${group.answers.map(unboxed).join(" or ")}`)),
    STOPS.has(episode.stop) && h("p", STOPS.get(episode.stop)),
    faults.length > 0 && h("p", `The final turn is badly formed: ${faults.join("; ")}.`));
}

function rewardView(episode) {
  const most = Math.max(1, ...Object.values(episode.reward).map(Math.abs));
  const line = (key, name, about) => h(`tr.${key}`,
    h("th", { scope: "row" }, name, about && h("small", about)),
    h("td", signedBar(episode.reward[key] ?? 0, most)), h("td", signed(episode.reward[key] ?? 0)));
  const overlap = (key) => (key === "observation" && episode.iou != null ? ` Overlap ${fixed(episode.iou, 2)}${episode.iou > 1 ? ", summed over its boxes" : ""}.` : "");
  return h(".reward", h("h3", "The reward, term by term"),
    h("table", Object.entries(TERMS).map(([key, [name, about]]) => line(key, name, about + overlap(key))), line("total", "Total")));
}

function episodeView(group, current, choose, matches) {
  const episode = group.episodes[current], marks = marksOf(group, episode);
  const [width, height] = DATA.pictures[group.originals[0].picture].size;
  const [asked, ...options] = group.question.split("\n");
  return [
    h("header",
      h("small", [DATA.runs[group.run].name, group.step == null ? group.log : `step ${group.step}`, `question ${group.id}`].filter(Boolean).join(" \u00b7 ")),
      h(".question", h("h2", asked), options.length > 0 && h("p", options.map((line) => [h("span", line), "\n"])))),
    group.unread && h("p.notice", `This run spoke its own dialect, which was not imported, so its calls are shown as text only. If you trust it, add --dialect ${group.unread} to reframe report.`),
    mediaNotes(group),
    rolloutsView(group, current, choose, matches),
    h(".stage",
      h(".shown",
        h("h3", "What it was shown", h("small", `${group.video ? `${plural(group.originals.length, "frame")} of ` : ""}${width} \u00d7 ${height} pixels`)),
        originalsView(group, marks), markKey(marks)),
      h(".did",
        h("h3", "What it did", group.episodes.length > 1 && h("small", `rollout ${current + 1}`)),
        h("ol.steps", episode.turns.map((turn, place) => turnView(group, episode, turn, place)))),
      group.answers.length > 0 && rewardView(episode)),
  ];
}
