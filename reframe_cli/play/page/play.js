// The page's state and controls. It knows no rule: the server plays the turns and says what came of them.

import * as draw from "./draw.js";

const $ = (id) => document.getElementById(id);
const LEAST_DRAG_PX = 6;
const TURN_PAUSE_MS = 900;
const MODEL_NOTES = {
  oracle: "It reads the answer from the row, and looks at nothing. The --model option loads a real one.",
  random: "It calls and answers by chance. The --model option loads a real one.",
};

let about = { count: 1 };
let setup = { index: Math.max(0, (parseInt(location.hash.slice(1)) || 1) - 1), question: "", answer: "" };
let scene = null;
let played = []; // the person's turns, or null while the scene is the model's
let draft = {}; // the call being made: `target` and `boxes`, or `frames`
let preferred = "select";
let latest = 0; // the number of the newest task; an older one's result is dropped

async function request(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, body && post).catch(() => {
    throw new Error("The playground has stopped. Start it again with `reframe play`.");
  });
  const content = await response.json().catch(() => ({ error: "The playground failed. Its terminal says why." }));
  if (!response.ok) throw new Error(content.error);
  return content;
}

// Runs `work`, which is given a function that says whether it is still the newest thing asked for.
async function task(hint, work) {
  const number = ++latest;
  const current = () => number === latest;
  $("main").ariaBusy = "true";
  $("error").hidden = true;
  drawControls(hint);
  try {
    await work(current);
  } catch (error) {
    if (current()) Object.assign($("error"), { textContent: error.message, hidden: false });
  }
  if (!current()) return;
  $("main").ariaBusy = "false";
  drawControls();
}

const busy = () => $("main").ariaBusy === "true";
const live = () => Boolean(scene && played && !scene.result);
const reveal = (node) => node?.scrollIntoView({ block: "nearest" });

// The tools that have a gesture. Any other is called by writing the turn.
const gestures = () => scene.tools.filter((name) => name === "crop" || (name === "select" && scene.max_frames > 0));

function tool() {
  if (!live() || !scene.calls_left) return null;
  const usable = gestures();
  return usable.includes(preferred) ? preferred : usable[0];
}

function play(turns) {
  return task("Loading…", async (current) => {
    try {
      const next = await request("play", { setup, turns });
      if (current()) show(next, turns);
    } catch (error) {
      if (current() && !turns.length) show(null, []); // not the last question's pictures under this one's number
      throw error;
    }
  });
}

const act = (turn) => busy() || play([...played, turn]);

function restart(changes = {}) {
  setup = { ...setup, drop: $("drop").checked, gate: $("gate").checked, mix: $("mix").checked, ...changes };
  setup.index = ((setup.index % about.count) + about.count) % about.count;
  $("index").value = setup.index + 1;
  history.replaceState(null, "", `#${setup.index + 1}`);
  $("answer").value = "";
  return play([]);
}

function show(next, turns) {
  [scene, played, draft] = [next, turns, {}];
  $("swaps").replaceChildren();
  $("question").textContent = scene?.question ?? "";
  for (const id of ["stage", "side"]) $(id).hidden = !scene;
  if (!scene) return;
  $("budget").textContent = draw.budget(scene);
  $("originals").replaceChildren(draw.originals(scene));
  $("legend").replaceChildren(...draw.legend(scene));
  $("turns").replaceChildren(...draw.turns(scene, !played));
  $("result").replaceChildren(...(scene.result ? draw.result(scene) : []));
  $("result").hidden = !scene.result;
  $("answering").hidden = !live();
  const options = Object.entries(scene.options).map(([letter, text]) => {
    const button = draw.make("button", "", draw.make("b", "", letter), draw.make("span", "", text));
    button.onclick = () => act({ answer: letter });
    return button;
  });
  $("options").replaceChildren(...options);
  $("free").hidden = options.length > 0;
  $("mix-switch").hidden = scene.modality !== "video";
  $("drop-note").textContent = scene.can_drop ? "a call removes the first view" : "no effect: no evidence is marked";
  $("gate-note").textContent = scene.can_gate ? "replaces a call that misses" : "no effect on this question";
  reveal(!scene.turns.length ? $("question") : scene.result ? $("result") : $("turns").lastChild);
}

function hint() {
  if (!scene) return "";
  if (scene.result) return played ? "The episode is over." : "The model has answered.";
  const left = `${draw.plural(scene.calls_left, "call")} left.`;
  if (tool() === "select") {
    const frames = `${scene.selection.length ? "of the returned frames" : "frames"} to see closer`;
    const chosen = draft.frames?.length ? `${draft.frames.length} picked, of at most ${scene.max_frames}.` : "";
    return `${chosen || `Pick up to ${scene.max_frames} ${frames}, or answer.`} ${left}`;
  }
  if (!tool() && scene.calls_left && scene.tools.some((name) => !["crop", "select"].includes(name))) {
    return `Write a call to ${scene.tools.join(" or ")} as a model would, or answer. ${left}`;
  }
  if (!tool()) return "No more calls can be made. Give your answer.";
  if (draft.adding) return "Drag another box on the same picture.";
  if (!draft.boxes) return `Drag a box on a picture to see it closer, or answer. ${left}`;
  const area = draft.boxes.reduce((sum, [x1, y1, x2, y2]) => sum + (x2 - x1) * (y2 - y1), 0) / draw.GRID ** 2;
  const boxes = draft.boxes.map((box) => `[${box.join(", ")}]`).join(" ");
  return `${boxes}: ${Math.round(100 * area)}% of the picture, of at most ${Math.round(100 * scene.max_area)}%.`;
}

// Shows the draft on the pictures, and the buttons that apply now.
function drawControls(note) {
  const now = tool();
  for (const picture of document.querySelectorAll(".picture")) {
    const { target, frame } = picture.dataset;
    const selectable = now === "select" && Boolean(frame);
    picture.classList.toggle("croppable", now === "crop" && Boolean(target));
    picture.classList.toggle("selectable", selectable);
    picture.role = selectable ? "checkbox" : null;
    picture.ariaChecked = selectable ? String(Boolean(draft.frames?.includes(Number(frame)))) : null;
    selectable ? (picture.tabIndex = 0) : picture.removeAttribute("tabindex");
    picture.querySelectorAll(".draft").forEach((box) => box.remove());
    if (draft.boxes && Number(target) === draft.target) picture.append(...draft.boxes.map((b) => draw.box("draft", b)));
  }
  $("hint").textContent = note ?? hint();
  const shown = {
    tool: now && gestures().length > 1,
    add: draft.boxes?.length < scene?.max_boxes && !draft.adding,
    undo: played?.length,
    restart: !played,
    call: now,
    onward: scene?.result && about.count > 1,
    swap: scene?.result && !played,
  };
  for (const [id, on] of Object.entries(shown)) $(id).hidden = !on;
  $("tool").textContent = now === "crop" ? "Use select" : "Use crop";
  $("call").textContent = now === "crop" ? "Crop" : "Select";
  $("call").disabled = busy() || !(draft.boxes ?? draft.frames)?.length;
  for (const id of ["watch", "swap", "undo"]) $(id).disabled = busy();
}

function drag(event) {
  const picture = event.target.closest(".croppable");
  if (!picture || event.button || !event.isPrimary || busy()) return;
  const [before, target] = [draft, Number(picture.dataset.target)];
  const kept = draft.adding && draft.target === target ? draft.boxes : [];
  const onGrid = ({ clientX, clientY }) => {
    const { left, top, width, height } = picture.getBoundingClientRect();
    const shares = [(clientX - left) / width, (clientY - top) / height];
    return shares.map((share) => Math.round(draw.GRID * Math.min(1, Math.max(0, share))));
  };
  const [x, y] = onGrid(event);
  picture.setPointerCapture(event.pointerId);
  picture.onpointermove = (moved) => {
    if (!moved.isPrimary) return;
    const [u, v] = onGrid(moved);
    const far = Math.hypot(moved.clientX - event.clientX, moved.clientY - event.clientY) >= LEAST_DRAG_PX;
    const box = [Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)];
    draft = far ? { target, boxes: [...kept, box] } : before;
    drawControls();
  };
  picture.onlostpointercapture = () => (picture.onpointermove = null);
}

function pick(event) {
  const picture = event.target.closest(".selectable");
  if (!picture || busy() || (event.key && ![" ", "Enter"].includes(event.key))) return;
  event.preventDefault();
  const [frame, frames] = [Number(picture.dataset.frame), new Set(draft.frames)];
  if (!frames.delete(frame)) frames.add(frame);
  draft = { frames: [...frames].sort((a, b) => a - b) };
  drawControls();
}

function watch() {
  return task("The model is playing…", async (current) => {
    for (const next of await request("watch", setup)) {
      if (!current()) return;
      show(next, null);
      drawControls("The model is playing…");
      if (!next.result) await new Promise((resolve) => setTimeout(resolve, TURN_PAUSE_MS));
    }
  });
}

function swap() {
  return task("The model is answering again, from other pixels…", async (current) => {
    const swapped = await request("swap", setup);
    if (!current()) return;
    $("swaps").replaceChildren(...draw.swaps(scene, swapped));
    reveal($("swaps"));
  });
}

const redraft = (next) => ((draft = next), drawControls());
const clicks = {
  previous: () => restart({ index: setup.index - 1 }),
  next: () => restart({ index: setup.index + 1 }),
  onward: () => restart({ index: setup.index + 1 }),
  restart: () => restart(),
  undo: () => play(played.slice(0, -1)),
  tool: () => ((preferred = tool() === "crop" ? "select" : "crop"), redraft({})),
  add: () => redraft({ ...draft, adding: true }),
  call: () => act(draft.frames ? { frames: draft.frames } : { target: draft.target, boxes: draft.boxes }),
  watch,
  swap,
};
const forms = {
  free: () => act({ answer: $("answer").value }),
  raw: () => act({ text: $("written").value }),
  own: () => restart({ question: $("own-question").value, answer: $("own-answer").value }),
};
for (const [id, handle] of Object.entries(clicks)) $(id).onclick = handle;
for (const [id, handle] of Object.entries(forms)) $(id).onsubmit = (event) => (event.preventDefault(), void handle());
for (const id of ["drop", "gate", "mix"]) $(id).onchange = () => restart();
$("index").onchange = () => restart({ index: Math.min(about.count, Math.max(1, parseInt($("index").value) || 1)) - 1 });
$("main").addEventListener("pointerdown", drag);
$("main").addEventListener("click", pick);
$("main").addEventListener("keydown", pick);

task("Loading…", async () => {
  about = await request("about");
  $("count").textContent = `of ${about.count.toLocaleString("en")}`;
  $("index").max = about.count;
  $("nav").hidden = about.count < 2;
  $("own").hidden = !about.own_file;
  $("model").textContent = about.model;
  $("model-note").textContent = MODEL_NOTES[about.model] ?? "It plays this question under the same switches.";
  await restart();
});
