// One rollout, turn by turn: what it wrote, what came back, and its answer.

const VEILED_SHOWN = 8;

const stepView = (kind, title, ...body) => h(`li.step.${kind}`, h("h4", title), body);

function returnedName({ id, root, time, isFrame, degrees }, kind) {
  if (isFrame && root) return joined([`Frame ${root}`, time != null && seconds(time)], ", at ");
  if (isFrame && time != null) return `At ${seconds(time)}`;
  const name = kind === "rejected" ? "Not given" : `Image ${id}`;
  return degrees ? `${name}, turned ${degrees}°` : name;
}

function picturesRow(pictures, kind) {
  const sizeOf = (returned) => pixels(DATA.pictures[returned.picture].size);
  const isAlike = pictures.length > 1 && unique(pictures.map(sizeOf)).length === 1;
  const figure = (returned) => {
    const name = returnedName(returned, kind);
    const size = !isAlike && h("small", `${sizeOf(returned)} px`);
    return h("figure", zoomable(returned.picture, [], name), h("figcaption", name, size));
  };
  const isMany = pictures.length > 3 || kind === "rejected";
  const amount = isMany ? "many" : ["one", "few", "few"][pictures.length - 1];
  const row = h(`.returned.${kind}.${amount}`, pictures.map(figure));
  return [row, isAlike && h("small", `Each is ${sizeOf(pictures[0])} px`)];
}

// A tool's texts and pictures, in the order in which the model got them.
function returnedView(call, kind) {
  const rows = rowsByCaption(call.pictures);
  const text = (words) => words !== "" && h("pre.said.output", words);
  const isEmpty = !rows.length && call.output === "";
  return [
    rows.map((row) => [text(row[0].caption), picturesRow(row, kind)]),
    text(call.output),
    isEmpty && h("small", "(nothing)"),
  ];
}

function whyRepaired({ rejected, iou, needed }, call) {
  if (!rejected) return "It made no call, so one was injected.";
  if (rejected.error) return `Its call would have failed. ${rejected.error}`;
  if (call && rejected.name !== call.name)
    return `It called ${rejected.name}, where ${call.name} was due.`;
  if (iou != null && iou < needed) {
    return `Its call overlaps the evidence by ${fixed(iou, 2)}, and the gate asks for ${needed}.`;
  }
  return "Its call was replaced.";
}

function repairStep({ repair, call }) {
  const cut = repair.cut.trim();
  const wouldHaveGot = repair.rejected?.pictures.length > 0 && [
    h("small", "It would have got:"),
    returnedView(repair.rejected, "rejected"),
  ];
  return stepView(
    "rejected",
    "The gate steps in",
    h("p", whyRepaired(repair, call)),
    cut !== "" && h("pre.said", h("del", cut)),
    wouldHaveGot,
  );
}

// A call in XML has a line for each tag. Those breaks are drawn as spaces, and kept in the text.
function folded(text) {
  const pieces = text.split(/(?<=>)\n|\n(?=<\/)/);
  return pieces.map((piece, place) => [place > 0 && h("span.folded", "\n"), piece]);
}

function saidView({ text, repair, call }) {
  if (!repair && call && !call.error) return h("pre.said", folded(text));
  if (!repair) return h("pre.said", text || h("small", "(nothing)"));
  const gap = text && !repair.cut ? "\n" : "";
  return h("pre.said", text, h("ins", gap + repair.injected));
}

function turnStep(turn, place) {
  const name = `Turn ${place + 1}${turn.repair ? ", as repaired" : ""}`;
  const advantage = turn.advantage != null && h("small", `advantage ${signed(turn.advantage)}`);
  return stepView("turn", [name, advantage], turn.tokens ? tokensView(turn) : saidView(turn));
}

function callStep({ call, repair }) {
  if (call.error) return stepView("failed", `The ${call.name} call failed`, h("p", call.error));
  const kind = repair ? "injected" : "proposed";
  const name = `What ${repair ? "the injected " : ""}${call.name} returned`;
  const details = joined([
    call.span && spanText(call.span),
    call.overlap != null && `overlap ${fixed(call.overlap, 2)}`,
  ]);
  return stepView(kind, [name, details !== "" && h("small", details)], returnedView(call, kind));
}

function dropoutStep(group) {
  const count = group.originals.length;
  const images = count > 1 ? "the original images" : "the original image";
  const veiled = group.originals
    .slice(0, VEILED_SHOWN)
    .map((original) => picture(original.picture));
  const note = h("p", "From here on it sees only what its calls returned.");
  const title = `Dropout hid ${group.video ? `all ${count} frames` : images}`;
  return stepView("dropout", title, h(".hidden", h("span.veiled", veiled), note));
}

function gradeNote(group, episode) {
  const { grade, reward } = episode;
  if (grade !== reward.answer) {
    const by = group.run.judged
      ? "The judge, which is a model, gave it"
      : "The benchmark's rule gives it";
    return `${by} ${fixed(grade, 2)}. Its reward has the strict grade, ${fixed(reward.answer, 2)}.`;
  }
  const isPlain = group.grader === "auto" && [0, 1].includes(grade);
  return isPlain ? null : `The grader ${group.grader} gave it ${fixed(grade, 2)}.`;
}

function answerLine(group, episode) {
  const expected = expectedText(group, episode);
  return h("p.answer", answerOf(group, episode), expected && [" ", h("span", expected)]);
}

function answerStep(group, episode) {
  const verdict = verdictOf(group, episode);
  const title = { right: "Right answer", wrong: "Wrong answer", unscored: "Answer" }[verdict];
  const faults = (episode.faults ?? []).map(faultText);
  const notes = [
    episode.cause && CAUSES.get(episode.cause).join(". "),
    verdict !== "unscored" && gradeNote(group, episode),
    STOPS.get(episode.stop),
    faults.length > 0 && `The final turn is badly formed: ${faults.join("; ")}.`,
  ];
  return stepView(
    verdict,
    title,
    answerLine(group, episode),
    notes.filter(Boolean).map((note) => h("p", note)),
  );
}

function stepsView(group, episode) {
  const steps = episode.turns.map((turn, place) => [
    turn.repair && repairStep(turn),
    turnStep(turn, place),
    turn.call && callStep(turn),
    turn.hides && dropoutStep(group),
  ]);
  return h("ol.steps", steps, answerStep(group, episode));
}
