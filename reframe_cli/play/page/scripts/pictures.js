// Pictures, and the boxes and times that are marked on them.

const TONES = 4;

const toneOf = (place) => `call-${place}.tone-${place % TONES}`;

function boxView(kind, box, label) {
  return h(`span.box.${kind}`, { style: boxStyle(box) }, label && h("b", label));
}

// An enlarged picture shows the very pixels that a model gets. One that is shrunk in that way would
// show false stripes.
const sizes = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    target.classList.toggle("coarse", contentRect.width >= 2 * target.getAttribute("width"));
    if (!target.isConnected) sizes.unobserve(target);
  }
});

function enlargeButton() {
  const onclick = ({ currentTarget: button }) => {
    const isEnlarged = button.closest("figure").classList.toggle("enlarged");
    fill(button, isEnlarged ? "Fit" : "Enlarge");
  };
  return h("button.enlarge", { onclick }, "Enlarge");
}

// `uses` names what the picture is to the tools: a crop's `target`, a `frame` to select, or both.
function figureView(picture, caption, uses = {}, marks = []) {
  const [width, height] = picture.size;
  const image = h("img", { src: picture.url, alt: caption, width, height, draggable: false });
  sizes.observe(image);
  const style = { "--aspect": width / height, "--own-width": `${width}px` };
  const data = { "data-target": uses.target || null, "data-frame": uses.frame || null };
  const view = h(".window", h(".picture", { style, ...data }, image, marks));
  return h("figure", view, caption && h("figcaption", caption, enlargeButton()));
}

function stripView(figures) {
  if (figures.length > 4) return h(".strip.many", figures);
  return h(figures.length > 1 ? ".strip.few" : ".strip", figures);
}

function marksOf(scene) {
  const rejected = scene.turns.flatMap((turn) => turn.gate?.marks ?? []);
  const calls = scene.turns.map((turn, place) => ({
    kind: toneOf(place),
    name: `call ${place + 1}`,
    label: scene.turns.length > TONES ? String(place + 1) : null,
    marks: turn.pictures.filter((picture) => picture.root && !picture.turned && !picture.is_new),
  }));
  return [
    { kind: "evidence", name: "evidence, widened", marks: scene.result?.evidence ?? [] },
    { kind: "tight", name: "evidence, as the row gives it", marks: scene.result?.tight ?? [] },
    { kind: "rejected", name: "rejected by the gate", marks: rejected },
    ...calls,
  ].filter(({ marks }) => marks.length);
}

function originalsView(scene) {
  const isVideo = scene.modality === "video";
  if (!scene.originals.length) {
    const gone = h("b", `Dropout took the ${isVideo ? "video" : "original"} away.`);
    return h(".gone", gone, "Only what the call returned is left.");
  }
  const hasReturned = scene.turns.some((turn) => turn.pictures.length);
  const marked = marksOf(scene);
  const figures = scene.originals.map((picture, place) => {
    const root = place + 1;
    const boxes = marked.flatMap(({ kind, label, marks }) =>
      marks
        .filter((mark) => mark.root === root)
        .map(({ box }) => boxView(box ? kind : `${kind}.whole`, box ?? [0, 0, GRID, GRID], label)),
    );
    if (!isVideo) return figureView(picture, `image ${root}`, { target: root }, boxes);
    const uses = { target: !hasReturned && root, frame: !scene.selection.length && root };
    const time = scene.times.length > 0 && seconds(Number(scene.times[place].toFixed(1)));
    return figureView(picture, joined([root, time]), uses, boxes);
  });
  return stripView(figures);
}

function budgetText(scene) {
  if (!scene.originals.length) return "";
  const tokens = sum(scene.originals.map((picture) => picture.tokens));
  const shrunk = `${pixels(scene.source_size)} sent at ${pixels(scene.originals[0].size)}`;
  const dropped = scene.dropped && "dropped after the first call";
  return joined([`${shrunk}, in ${plural(tokens, "token")}`, dropped], "; ");
}

function legendView(scene) {
  if (!scene.originals.length) return [];
  return marksOf(scene).map(({ kind, name }) => h(`span.key.${kind}`, name));
}

function videoTimeline(scene) {
  if (!scene.times.length) return null;
  const rows = scene.turns.map((turn, place) => ({
    kind: toneOf(place),
    name: joined([`Call ${place + 1}`, turn.span && spanText(turn.span)], ", "),
    spans: turn.span ? [turn.span] : [],
    instants: turn.pictures.map((picture) => picture.time).filter((time) => time != null),
  }));
  const spans = scene.result?.spans ?? [];
  const name = `Evidence, ${spans.map(spanText).join(" and ")}`;
  const evidence = { kind: "evidence", name, spans, instants: [] };
  return timelineView(scene.times, [evidence, ...rows].filter(isMarked), true);
}
