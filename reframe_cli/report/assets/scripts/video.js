// An episode's evidence and calls, as rows of its video's timeline.

const isTimed = (group) => group.originals.every((original) => original.time != null);
const momentOf = (group, root) => (isTimed(group) ? group.originals[root - 1]?.time : root);
const momentsOf = (group) => group.originals.map((_, place) => momentOf(group, place + 1));

function evidenceRow(group) {
  if (group.spans.length && isTimed(group)) {
    const name = `Evidence, ${group.spans.map(spanText).join(" and ")}`;
    return { kind: "evidence", name, spans: group.spans, instants: [] };
  }
  const instants = group.frames.map((root) => momentOf(group, root));
  return { kind: "evidence", name: MARK_NAMES.evidence, spans: [], instants };
}

function callRow(group, { turn, kind, call }) {
  const moment = (returned) => (isTimed(group) ? returned.time : returned.root);
  const name = joined(
    [
      `Turn ${turn}: ${kind === "proposed" ? "" : `${kind} `}${call.name}`,
      call.span && spanText(call.span),
    ],
    ", ",
  );
  return {
    kind,
    name,
    spans: call.span && isTimed(group) ? [call.span] : [],
    instants: call.pictures.map(moment).filter((each) => each != null),
  };
}

function timelineRows(group, episode) {
  const rows = [evidenceRow(group), ...looksOf(episode).map((look) => callRow(group, look))];
  return rows.filter(isMarked);
}

function videoTimeline(group, episode) {
  return timelineView(momentsOf(group), timelineRows(group, episode), isTimed(group));
}

// For a rollout's card: one track for each kind of mark, and no words.
function briefTimeline(group, episode) {
  const byKind = Map.groupBy(timelineRows(group, episode), (row) => row.kind);
  return [...byKind].map(([kind, rows]) => {
    const spans = rows.flatMap((row) => row.spans);
    const instants = rows.flatMap((row) => row.instants);
    return timelineTrack(momentsOf(group), { kind, spans, instants });
  });
}
