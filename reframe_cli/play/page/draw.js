// From a scene to elements. Every string goes in as a text node, so no question or reply can become markup.

export const GRID = 1000;

export function make(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children.flat().filter((child) => child || child === 0));
  return node;
}

export const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const signed = (value) => (Math.abs(value) < 0.005 ? "0.00" : (value > 0 ? "+" : "−") + Math.abs(value).toFixed(2));

export function box(kind, [x1, y1, x2, y2] = [0, 0, GRID, GRID]) {
  const node = make("span", `box ${kind}`);
  const percent = (value) => `${(100 * value) / GRID}%`;
  Object.assign(node.style, { left: percent(x1), top: percent(y1), width: percent(x2 - x1), height: percent(y2 - y1) });
  return node;
}

// An enlarged picture shows the very pixels that a model gets. One that is shrunk in that way would show false stripes.
const sizes = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    target.classList.toggle("coarse", contentRect.width >= 2 * target.getAttribute("width"));
    if (!target.isConnected) sizes.unobserve(target);
  }
});

// `uses` names what the picture is to the tools: a crop's `target`, a `frame` to select, or both.
function figure(picture, caption, uses = {}, marks = []) {
  const [width, height] = picture.size;
  const image = Object.assign(make("img", ""), { src: picture.url, alt: caption, width, height, draggable: false });
  const node = make("div", "picture", image, marks);
  node.style.setProperty("--aspect", width / height);
  sizes.observe(image);
  for (const [name, value] of Object.entries(uses)) if (value) node.dataset[name] = value;
  return make("figure", "", node, caption && make("figcaption", "", caption));
}

const strip = (figures) => make("div", `strip ${figures.length > 4 ? "many" : figures.length > 1 ? "few" : ""}`, figures);

function marksOf(scene) {
  return [
    { kind: "evidence", label: "evidence", marks: scene.result?.evidence ?? [] },
    { kind: "rejected", label: "rejected by the gate", marks: scene.turns.flatMap((turn) => turn.gate?.marks ?? []) },
    ...scene.turns.map((turn, place) => ({ kind: `call-${place}`, label: `call ${place + 1}`, marks: turn.pictures })),
  ].filter(({ marks }) => marks.length);
}

export function originals(scene) {
  const video = scene.modality === "video";
  if (!scene.originals.length) {
    const gone = make("b", "", `Dropout took the ${video ? "video" : "original"} away.`);
    return make("div", "gone", gone, "Only what the call returned is left.");
  }
  const returned = scene.turns.some((turn) => turn.pictures.length);
  const figures = scene.originals.map((picture, place) => {
    const root = place + 1;
    const marks = marksOf(scene).flatMap(({ kind, marks }) =>
      marks.filter((mark) => mark.root === root).map((mark) => box(mark.box ? kind : `${kind} whole`, mark.box ?? undefined)),
    );
    const uses = { target: !(video && returned) && root, frame: video && !scene.selection.length && root };
    return figure(picture, video ? `${root}` : `image ${root}`, uses, marks);
  });
  return strip(figures);
}

export function budget(scene) {
  if (!scene.originals.length) return "";
  const tokens = scene.originals.reduce((sum, picture) => sum + picture.tokens, 0);
  const shrunk = `${scene.source_size.join(" × ")} shown at ${scene.originals[0].size.join(" × ")}`;
  return `${shrunk}, in ${plural(tokens, "token")}${scene.dropped ? "; dropped after the first call" : ""}`;
}

export function legend(scene) {
  return scene.originals.length ? marksOf(scene).map(({ kind, label }) => make("span", `key ${kind}`, label)) : [];
}

function gateNote({ replaced, proposed, reason, iou, least }) {
  const overlap = iou === null ? "" : `Its overlap with the evidence is ${iou.toFixed(2)}, and ${least} is needed.`;
  if (!replaced) return overlap && make("p", "note kept", make("b", "", "The gate kept this call. "), overlap);
  if (!proposed) return make("p", "note", make("b", "", "The gate added this call. "), "The turn had none.");
  const why = reason || overlap || "It asks for another tool or image than the evidence needs.";
  return make("p", "note", make("b", "", "The gate replaced "), make("code", "", proposed), ". ", why);
}

export function turns(scene, byModel) {
  const latest = scene.turns.findLast((turn) => turn.pictures.some((picture) => !picture.box && !("time" in picture)));
  return scene.turns.map((turn, place) => {
    const text = make("pre", "said", turn.text || "(nothing)");
    if (!turn.call) return make("section", "card turn", make("h2", "", "Last turn"), text);
    const figures = turn.pictures.map((picture) => {
      const frame = "time" in picture ? `${picture.time} s` : `frame ${picture.root}`;
      const name = picture.box ? `image ${picture.id}` : frame;
      const uses = { target: picture.id, frame: turn === latest && picture.root };
      return figure(picture, `${name} · ${plural(picture.tokens, "token")}`, uses);
    });
    const details = make("details", "", make("summary", "", "The turn as text"), text);
    details.open = byModel && !turn.text.startsWith("<tool_call>"); // it reasoned first
    return make(
      "section",
      `card turn call-${place}`,
      make("h2", "", `Call ${place + 1} `, make("code", "", turn.call)),
      turn.gate && gateNote(turn.gate),
      turn.error && make("p", "note failed", make("b", "", "The call failed. "), turn.error),
      turn.output && make("pre", "said", turn.output),
      figures.length > 0 && strip(figures),
      details,
    );
  });
}

function reasons(scene) {
  const { gold, terms, iou, faults, valid_calls: valid, applicability, evidence } = scene.result;
  const failed = scene.turns.filter((turn) => turn.error).length;
  const mistakes = [failed && plural(failed, "failed call"), ...faults.map((fault) => fault.replaceAll("_", " "))];
  const unpaid = evidence.length ? "a call earns nothing on this question" : "no evidence is marked";
  const noBonus = applicability === "beneficial" ? "no valid call, where one helps" : unpaid;
  return {
    answer: gold === null ? "no right answer is known" : `the right answer is ${gold}`,
    call: terms.call > 0 ? "a valid call, where one helps" : terms.call < 0 ? "a call was needless" : noBonus,
    observation: valid ? `overlap with the evidence: ${iou.toFixed(2)}` : evidence.length ? "no call to pay for" : unpaid,
    penalty: mistakes.filter(Boolean).join(", ") || (terms.penalty ? "a repeated or unexpected call" : "no mistake"),
  };
}

function verdict(prediction, right, known) {
  const mark = known ? (right ? "✓ " : "✗ ") : "";
  return make("b", `verdict ${known ? (right ? "right" : "wrong") : ""}`, mark + (prediction || "no answer"));
}

export function result(scene) {
  const { prediction, gold, terms } = scene.result;
  const largest = Math.max(1, ...Object.values(terms).map(Math.abs));
  const rows = Object.entries({ ...reasons(scene), total: "" }).map(([name, why]) => {
    const bar = make("span", terms[name] < 0 ? "bar below" : "bar");
    bar.style.width = `${(100 * Math.abs(terms[name])) / largest}%`;
    const cells = [make("th", "", name, make("small", "", why)), make("td", "", bar), make("td", "value", signed(terms[name]))];
    return make("tr", name, cells);
  });
  return [make("h2", "", "Reward ", verdict(prediction, terms.answer, gold !== null)), make("table", "", rows)];
}

const CONDITIONS = { gt: "Real", random: "Random", blank: "Grey" };

export function swaps(scene, swapped) {
  const cells = swapped.map(({ condition, pictures, text, prediction, right }) =>
    make(
      "div",
      `swap ${condition}`,
      make("h3", "", CONDITIONS[condition]),
      strip(pictures.map((picture) => figure(picture, ""))),
      verdict(prediction, right, scene.result.gold !== null),
      make("details", "", make("summary", "", "Reply"), make("pre", "said", text)),
    ),
  );
  const forced = !scene.turns.some((turn) => turn.pictures.length);
  const changed = swapped.some(({ prediction }) => prediction !== swapped[0].prediction);
  const finding = changed
    ? "Its answer changes with the pixels: it used what it was shown."
    : "Its answer stays the same: it ignored the close-up, did not need it, or guessed alike.";
  return [
    make("p", "note", forced && "It fetched no close-up, so the evidence was fetched for it. ", make("b", "", finding)),
    make("div", "swapped", cells),
  ];
}
