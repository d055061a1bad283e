// Pictures, with the evidence and the calls marked on them.

// A mark is {kind, root, box}: on which original, and where on its grid of 1000. Without a box it is the whole frame.
function picture(number, marks = []) {
  const { size: [width, height], src, missing } = DATA.pictures[number];
  const outline = ({ kind, box, label }) => {
    const [x1, y1, x2, y2] = (box ?? [0, 0, 1000, 1000]).map((side) => side / 10);
    const style = { left: `${x1}%`, top: `${y1}%`, width: `${x2 - x1}%`, height: `${y2 - y1}%` };
    return h(`i.mark.${kind}.${box ? "box" : "whole"}`, { style }, box && label && h("span", label));
  };
  return h("span.picture", { style: { "--ratio": width / height }, title: missing ?? `${width} \u00d7 ${height} pixels, as the agent saw it` },
    src ? h(width * height <= 96 * 96 ? "img.coarse" : "img", { src, alt: "" }) : h("span.absent"),
    marks.map(outline));
}

// A picture that fills the window when it is pressed.
function zoomable(number, marks, caption) {
  const enlarge = () => {
    const dialog = h("dialog", { onclick: () => dialog.close(), onclose: () => dialog.remove() }, picture(number, marks), h("p", caption));
    document.body.appendChild(dialog).showModal();
  };
  return h("button.zoom", { onclick: enlarge, "aria-label": `Enlarge: ${caption}` }, picture(number, marks));
}

function marksOf(group, episode) {
  const marks = [
    ...group.frames.map((root) => ({ kind: "evidence", root })),
    ...group.boxes.map(({ root, box }) => ({ kind: "evidence", root, box })),
  ];
  const several = episode.turns.filter((turn) => turn.call?.pictures.length).length > 1;
  episode.turns.forEach((turn, place) => {
    const add = (call, kind) => call?.pictures.forEach(({ root, box }) => marks.push({ kind, root, box, label: several && `${place + 1}` }));
    add(turn.repair?.rejected, "rejected");
    add(turn.call, turn.repair ? "injected" : "proposed");
  });
  return marks;
}

const MARK_NAMES = { evidence: "Evidence", proposed: "Its call", rejected: "Rejected call", injected: "Injected call" };
const markKey = (marks) => h(".key", Object.entries(MARK_NAMES)
  .filter(([kind]) => marks.some((mark) => mark.kind === kind))
  .map(([kind, name]) => h("span", h(`i.sample.${kind}`), name)));

// Under a frame, a stripe for each kind of mark, so that they line up along the strip.
function lanes(marks, root) {
  const kinds = Object.keys(MARK_NAMES).filter((kind) => marks.some((mark) => mark.kind === kind));
  return kinds.map((kind) => h(marks.some((mark) => mark.kind === kind && mark.root === root) ? `i.lane.${kind}` : "i.lane"));
}

function originalsView(group, marks) {
  const count = group.originals.length;
  const columns = group.video ? (count <= 16 ? 4 : count <= 36 ? 6 : 8) : Math.ceil(Math.sqrt(count));
  return h(group.video ? ".originals.strip" : ".originals", { style: { "--columns": Math.min(count, columns) } },
    group.originals.map((original, place) => {
      const own = marks.filter((mark) => mark.root === place + 1);
      const chosen = own.some((mark) => mark.kind === "proposed" || mark.kind === "injected");
      const time = original.time != null && `${fixed(original.time)} s`;
      const caption = `${group.video ? "Frame" : "Image"} ${place + 1}${time ? `, at ${time}` : ""}`;
      return h(chosen ? "figure.chosen" : "figure",
        zoomable(original.picture, own.filter((mark) => mark.box), caption),
        group.video && lanes(marks, place + 1),
        (count > 1 || group.video) && h("figcaption", group.video ? `${place + 1}` : caption, time && columns <= 4 && h("span", time)));
    }));
}

// A rollout's calls in little room.
function glance(group, episode) {
  const marks = marksOf(group, episode), returned = episode.turns.flatMap((turn) => turn.call?.pictures ?? []);
  const root = (group.video ? returned[Math.floor((returned.length - 1) / 2)] : returned[0])?.root || group.cover; // a tool's own picture has root 0
  return h("span.glance",
    picture(group.originals[root - 1].picture, marks.filter((mark) => mark.root === root && mark.box)),
    group.video && h("span.timeline", group.originals.map((_, place) => h("span", lanes(marks, place + 1)))));
}

function returnedView(call, kind) {
  const figure = ({ id, root, box, time, picture: number }) => {
    const name = box ? (kind === "rejected" ? "Crop" : `Image ${id}`) : time == null ? `Frame ${root}` : `${time} s`;
    return h("figure", zoomable(number, [], name), h("figcaption", name, h("span", DATA.pictures[number].size.join(" \u00d7 "))));
  };
  return h(`.returned.${kind}.${call.pictures.length > 3 || kind === "rejected" ? "many" : "few"}`, call.pictures.map(figure));
}

function mediaNotes(group) {
  const shown = group.originals.map((original) => DATA.pictures[original.picture]);
  const missing = shown.find((each) => each.missing);
  return [
    missing && h("p.notice", `The picture is not available, so only the marks are drawn. ${missing.missing}`),
    shown.some((each) => each.changed) && h("p.notice", "This file has been changed or copied since the run, so it may not be what the agent saw."),
  ];
}
