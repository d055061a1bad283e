// Pictures, with marks on them, and what the page must admit about each.

const COARSE_PX = 96 * 96;
const MAY_SHRINK = "A model with a fixed tile, such as SmolVLM, then resizes it.";

function outline({ kind, box, label }) {
  return h(`i.mark.${kind}`, { style: boxStyle(box) }, label && h("span", label));
}

function aboutPicture(number) {
  const { size, src, reduced, problem } = DATA.pictures[number];
  const given = `It was sent to the model at ${pixels(size)} pixels. ${MAY_SHRINK}`;
  if (problem != null) return DATA.problems[problem];
  if (!src) return `Left out, to keep the report small. ${given}`;
  if (reduced) return `Reduced, to keep the report small. ${given}`;
  return given;
}

function picture(number, marks = []) {
  const { size, src } = DATA.pictures[number];
  const [width, height] = size;
  const tag = width * height <= COARSE_PX ? "img.coarse" : "img";
  const image = src ? h(tag, { loading: "lazy", src, alt: "" }) : h("span.absent");
  const attributes = { style: { "--ratio": width / height }, title: aboutPicture(number) };
  return h("span.picture", attributes, image, marks.map(outline));
}

// A picture that fills the window when it is pressed.
function zoomable(number, marks, name) {
  const { size } = DATA.pictures[number];
  const caption = `${name}. ${aboutPicture(number)}`;
  const onclick = (event) => openLightbox(picture(number, marks), size, caption, event);
  return h("button.zoom", { onclick, "aria-label": `Enlarge: ${name}` }, picture(number, marks));
}

// What is amiss with an episode's pictures.
function pictureNotes(group, episode) {
  const returned = callsOf(episode).flatMap((call) => call.pictures);
  const shown = [...group.originals, ...returned].map((each) => DATA.pictures[each.picture]);
  const missing = shown.find((each) => each.problem != null);
  const isLeftOut = (each) => !each.src && each.problem == null;
  const notes = [
    missing &&
      `A picture is not available. ${DATA.problems[missing.problem]} ` +
        "If it has moved, use reframe report with --media-root DIR.",
    shown.some((each) => each.changed) &&
      "This file has been written since the run, so it may not be what the model saw.",
    shown.some(isLeftOut) &&
      `Pictures are left out here, to keep the report small. Use ${FOR_MORE}.`,
    shown.some((each) => each.reduced) &&
      `Some pictures here are smaller than those that were sent. For their full size, use ${FOR_MORE}.`,
  ];
  return notes.filter(Boolean).map((note) => h("p.notice", note));
}
