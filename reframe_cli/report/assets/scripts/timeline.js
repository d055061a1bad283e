// A video's timeline: a row for its frames, one for the evidence, and one for each call.
//
// A row is {kind, name, spans, instants}. These are in seconds, or in frames' numbers where the
// frames have no times.

const isTimed = (group) => group.originals.every((original) => original.time != null);
const momentOf = (group, root) => (isTimed(group) ? group.originals[root - 1]?.time : root);
const spanText = ([start, end]) => `${seconds(start)} to ${seconds(end)}`;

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
  return rows.filter((row) => row.spans.length + row.instants.length > 0);
}

function timelineTrack(group, { kind, spans, instants }) {
  const first = momentOf(group, 1);
  const length = momentOf(group, group.originals.length) - first || 1;
  const percent = (moment) => 100 * Math.min(1, Math.max(0, (moment - first) / length));
  const span = ([start, end]) =>
    h("i.span", {
      style: { left: `${percent(start)}%`, width: `${percent(end) - percent(start)}%` },
    });
  const instant = (moment) => h("i.instant", { style: { left: `${percent(moment)}%` } });
  return h(`span.moments.${kind}`, spans.map(span), instants.map(instant));
}

function timelineView(group, rows) {
  const moments = group.originals.map((_, place) => momentOf(group, place + 1));
  const frames = {
    kind: "given",
    name: "The frames that it was shown",
    spans: [],
    instants: moments,
  };
  const line = (row) => h("div", h("small", row.name), timelineTrack(group, row));
  const say = (moment) => h("small", isTimed(group) ? seconds(moment) : `frame ${moment}`);
  const ends = h(".ends", say(moments[0]), say(moments.at(-1)));
  return h(".timeline", [frames, ...rows].map(line), ends);
}

// For a rollout's card: one track for each kind of mark, and no words.
function briefTimeline(group, episode) {
  const byKind = Map.groupBy(timelineRows(group, episode), (row) => row.kind);
  return [...byKind].map(([kind, rows]) => {
    const spans = rows.flatMap((row) => row.spans);
    const instants = rows.flatMap((row) => row.instants);
    return timelineTrack(group, { kind, spans, instants });
  });
}
