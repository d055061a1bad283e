// A card for each turn: its call, what the gate made of it, and what it returned.

const note = (kind, heading, ...rest) => h(`p.note.${kind}`, h("b", heading), " ", rest);

function gateNote({ replaced, proposed, reason, iou, least }) {
  const match =
    iou !== null &&
    `Its best match with the evidence, tight or widened, is ${fixed(iou, 2)}; ${least} is needed.`;
  if (!replaced) return match && note("kept", "The gate kept this call.", match);
  if (!proposed) return note("", "The gate added this call.", "The turn had none.");
  const why = reason || match || "It asks for another tool or image than the evidence needs.";
  return note("", "The gate replaced", h("code", proposed), ". ", why);
}

function returnedName(picture) {
  const isFrame = picture.root && !picture.box;
  const frame = isFrame && (picture.is_new ? seconds(picture.time) : `frame ${picture.root}`);
  return joined([`image ${picture.id}`, frame, plural(picture.tokens, "token")]);
}

function returnedView(turn, isLastSelection) {
  const figure = (picture) => {
    const uses = { target: picture.id, frame: isLastSelection && picture.root };
    return figureView(picture, returnedName(picture), uses);
  };
  const text = (said) => (said ? h("pre.said", said) : null);
  const rows = rowsByCaption(turn.pictures);
  return [rows.map((row) => [text(row[0].caption), stripView(row.map(figure))]), text(turn.output)];
}

function turnsView(scene) {
  const isCandidate = (picture) => picture.root && !picture.box && !picture.is_new;
  const lastSelection = scene.turns.findLast((turn) => turn.pictures.some(isCandidate));
  return scene.turns.map((turn, place) => {
    const text = h("pre.said", turn.text || "(nothing)");
    if (!turn.call) return h("section.card.turn", h("h2", "Last turn"), text);
    const details = h("details", h("summary", "The turn as text"), text);
    details.open = isWatching && !turn.text.startsWith("<tool_call>"); // it reasoned first
    const why = "It repeats a call, or this question's evidence is for another tool.";
    return h(
      `section.card.turn.${toneOf(place)}`,
      h("h2", `Call ${place + 1} `, h("code", turn.call)),
      turn.gate && gateNote(turn.gate),
      Boolean(turn.error) && note("failed", "The call failed.", turn.error),
      !turn.error && turn.fine > 0 && note("failed", `It is fined ${fixed(turn.fine, 2)}.`, why),
      returnedView(turn, turn === lastSelection),
      details,
    );
  });
}
