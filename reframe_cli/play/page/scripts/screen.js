// Putting the scene, the switches and the buttons that apply now on the screen.

const isTouch = () => matchMedia("(pointer: coarse)").matches;
const reveal = (element) => element?.scrollIntoView({ block: "nearest" });

function showSetup() {
  for (const key of ["drop", "gate", "mix"]) $(key).checked = setup[key];
  $("index").value = setup.index + 1;
  $("own-question").value = setup.question;
  $("own-answer").value = setup.answer;
  $("unasked").hidden = true;
  $("answer").value = "";
}

function showAnswering() {
  const options = Object.entries(scene.options).map(([letter, text]) =>
    h("button", { onclick: () => act({ answer: letter }) }, h("b", letter), h("span", text)),
  );
  fill($("options"), options);
  fill($("asked"), scene.turns.length > 0 && scene.question);
  $("free").hidden = options.length > 0;
  $("answering").hidden = !isLive();
  $("example").hidden = !scene.example;
  showForms(scene.forms);
  $("tools").hidden = !isLive() || !scene.calls_left || !scene.forms.length;
}

function showScene(next) {
  scene = next;
  draft = {};
  fill($("swaps"));
  fill($("question"), scene?.question);
  fill($("id"), !about.own_file && scene?.id);
  $("stage").hidden = !scene;
  $("side").hidden = !scene;
  if (!scene) return;

  fill($("budget"), budgetText(scene));
  fill($("originals"), originalsView(scene));
  fill($("legend"), legendView(scene));
  fill($("timeline"), videoTimeline(scene));
  fill($("turns"), turnsView(scene));
  fill($("result"), scene.result && resultView(scene));
  $("result").hidden = !scene.result;
  showAnswering();
  $("mix-switch").hidden = !scene.can_mix;
  const dropNote = scene.can_drop ? "a call removes the first view" : "no effect without evidence";
  const gateNote = scene.can_gate ? "replaces a call that misses" : "no effect on this question";
  fill($("drop-note"), dropNote);
  fill($("gate-note"), gateNote);

  if (scene.result) {
    $("result").focus({ preventScroll: true }); // the button that was pressed has gone
    reveal($("result"));
  } else {
    reveal($("turns").lastChild ?? $("question"));
  }
}

function selectHint() {
  const picked = draft.frames?.length;
  if (picked) return `${picked} picked, of at most ${scene.max_frames}.`;
  const frames = plural(scene.max_frames, scene.selection.length ? "returned frame" : "frame");
  return `Pick up to ${frames} to see closer, or answer.`;
}

function cropHint() {
  if (draft.isArmed) return draft.boxes ? "Drag another box on that picture." : "Drag a box.";
  if (!draft.boxes && isTouch()) return "Draw a box to see it closer, or answer.";
  if (!draft.boxes) return "Drag a box on a picture to see it closer, or answer.";
  const area = sum(draft.boxes.map(([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1))) / GRID ** 2;
  const boxes = draft.boxes.map((box) => `[${box.join(", ")}]`).join(" ");
  const percent = (share) => `${Math.round(100 * share)}%`;
  return `${boxes}: ${percent(area)} of the picture, of at most ${percent(scene.max_area)}.`;
}

function hintText() {
  if (!scene) return "";
  if (scene.result) return isWatching ? "The model has answered." : "The episode is over.";
  const gate = scene.turns.at(-1)?.gate;
  const isUndrafted = !draft.boxes && !draft.frames;
  if (gate?.replaced && !gate.proposed && isUndrafted) {
    return "The gate made a call in place of your answer. Look, and answer again.";
  }
  const left = `${plural(scene.calls_left, "call")} left.`;
  if (gesture() === "select") return `${selectHint()} ${left}`;
  if (gesture() === "crop") return `${cropHint()} ${left}`;
  if (scene.calls_left && scene.forms.length) return `Call a tool, or answer. ${left}`;
  return "No more calls can be made. Give your answer.";
}

function drawControls(hint) {
  const now = gesture();
  const numBoxes = draft.boxes?.length ?? 0;
  const numDrafted = numBoxes + (draft.frames?.length ?? 0);
  const canArm = now === "crop" && !draft.isArmed && numBoxes < scene.max_boxes;
  drawDraft();
  fill($("hint"), hint ?? hintText());
  const shown = {
    tool: now && gestures().length > 1,
    add: canArm && (numBoxes > 0 || isTouch()),
    clear: numDrafted > 0 || draft.isArmed,
    undo: !isWatching && played.length > 0,
    restart: isWatching,
    swap: isWatching && scene?.result,
    call: now,
    onward: scene?.result && about.count > 1,
  };
  for (const [id, isShown] of Object.entries(shown)) $(id).hidden = !isShown;
  fill($("add"), numBoxes ? "Add a box" : "Draw a box");
  fill($("tool"), now === "crop" ? "Use select" : "Use crop");
  fill($("call"), now === "crop" ? "Crop" : "Select");
  $("call").disabled = isBusy() || !numDrafted;
  for (const id of ["watch", "swap", "undo"]) $(id).disabled = isBusy();
}
