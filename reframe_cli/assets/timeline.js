// A video's timeline: a row for its frames, and one for each thing that is marked on it.
//
// A row is {kind, name, spans, instants}. These, like the frames' `moments`, are in seconds, or in
// frames' numbers where the frames have no times.

const AXIS_SHARES = [0, 0.25, 0.5, 0.75, 1];

const isMarked = (row) => row.spans.length + row.instants.length > 0;

function timelineTrack(moments, { kind, spans, instants }) {
  const length = moments.at(-1) - moments[0] || 1;
  const percent = (moment) => 100 * Math.min(1, Math.max(0, (moment - moments[0]) / length));
  const span = ([start, end]) =>
    h("i.span", {
      style: { left: `${percent(start)}%`, width: `${percent(end) - percent(start)}%` },
    });
  const instant = (moment) => h("i.instant", { style: { left: `${percent(moment)}%` } });
  return h(`span.moments.${kind}`, spans.map(span), instants.map(instant));
}

function axisLabels(moments, areTimes) {
  const first = moments[0];
  const last = moments.at(-1);
  if (!areTimes) return [`frame ${first}`, `frame ${last}`];
  if (last < 60) return [seconds(first), seconds(last)];
  return AXIS_SHARES.map((share) => clock(Math.round(first + share * (last - first))));
}

function timelineView(moments, rows, areTimes) {
  const frames = { kind: "given", name: "The first view's frames", spans: [], instants: moments };
  const line = (row) => h("div", h("small", row.name), timelineTrack(moments, row));
  const labels = axisLabels(moments, areTimes).map((label) => h("small", label));
  return h(".timeline", [frames, ...rows].map(line), h(".axis", labels));
}
