// The originals, with the evidence and the calls marked on them.
//
// A mark is {kind, root, box}: on which original, and where on its grid of 1000. Without a box it
// is the whole frame.

// Each call that returned something, or would have, with its turn's number and its kind of mark.
function looksOf(episode) {
  const looks = episode.turns.flatMap((turn, place) => [
    { turn: place + 1, kind: "rejected", call: turn.repair?.rejected },
    { turn: place + 1, kind: turn.repair ? "injected" : "proposed", call: turn.call },
  ]);
  return looks.filter(({ call }) => call && !call.error);
}

function marksOf(group, episode) {
  const marks = group.frames.map((root) => ({ kind: "evidence", root }));
  for (const { root, box, tight } of group.boxes) {
    marks.push({ kind: "evidence", root, box });
    if (tight && String(tight) !== String(box)) marks.push({ kind: "tight", root, box: tight });
  }
  const isNumbered = callsOf(episode).length > 1;
  for (const { turn, kind, call } of looksOf(episode)) {
    for (const { root, box } of call.pictures.filter((each) => each.root)) {
      marks.push({ kind, root, box, label: isNumbered && `${turn}` });
    }
  }
  return marks;
}

const kindsIn = (marks) =>
  Object.keys(MARK_NAMES).filter((kind) => marks.some((mark) => mark.kind === kind));
const boxesOn = (marks, root) => marks.filter((mark) => mark.root === root && mark.box);

function markKey(marks) {
  const entry = (kind) => h("span", h(`i.sample.${kind}`), MARK_NAMES[kind]);
  return h(".key", kindsIn(marks).map(entry));
}

// Under a frame, a stripe for each kind of mark, so that they line up along the strip.
function lanes(marks, root) {
  const own = kindsIn(marks.filter((mark) => mark.root === root));
  const kinds = kindsIn(marks).filter((kind) => kind !== "tight");
  return kinds.map((kind) => h(own.includes(kind) ? `i.lane.${kind}` : "i.lane.unmarked"));
}

function columnsFor(group) {
  const count = group.originals.length;
  if (!group.video) return Math.ceil(Math.sqrt(count));
  if (count <= 16) return Math.min(count, 4);
  return count <= 36 ? 6 : 8;
}

function originalsView(group, marks) {
  const lastsMinutes = group.originals.at(-1).time >= 60;
  const shortTime = (time) => (lastsMinutes ? clock(time) : `${fixed(time)} s`);
  const figure = (original, place) => {
    const root = place + 1;
    const isChosen = marks.some(
      (mark) => mark.root === root && ["proposed", "injected"].includes(mark.kind),
    );
    const time = original.time != null && seconds(original.time);
    const name = joined([`${group.video ? "Frame" : "Image"} ${root}`, time], ", at ");
    const caption = group.video ? [`${root} `, h("span", time && shortTime(original.time))] : name;
    return h(
      isChosen ? "figure.chosen" : "figure",
      (group.video || group.originals.length > 1) && h("figcaption", caption),
      zoomable(original.picture, boxesOn(marks, root), name),
      group.video && lanes(marks, root),
    );
  };
  return h(
    group.video ? ".originals.strip" : ".originals",
    { style: { "--columns": columnsFor(group) } },
    group.originals.map(figure),
  );
}

// A rollout's calls in little room.
function glance(group, episode) {
  const marks = marksOf(group, episode);
  const roots = callsOf(episode)
    .flatMap((call) => call.pictures.map((each) => each.root))
    .filter(Boolean);
  const telling = group.video ? Math.floor((roots.length - 1) / 2) : 0;
  const root = roots[telling] ?? group.cover;
  return h(
    "span.glance",
    picture(group.originals[root - 1].picture, boxesOn(marks, root)),
    group.video && briefTimeline(group, episode),
  );
}
