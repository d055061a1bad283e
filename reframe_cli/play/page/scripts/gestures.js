// Making a crop by dragging, and a selection by tapping.

const LEAST_DRAG_PX = 6;

// The call being made: `target` and `boxes`, or `frames`. While it `isArmed`, the next drag adds a
// box. A finger draws only then, so that it can otherwise scroll.
let draft = {};
let preferredGesture = "select";

function gestures() {
  const isUsable = (name) => name === "crop" || (name === "select" && scene.max_frames > 0);
  return scene.tools.filter(isUsable);
}

function gesture() {
  if (!isLive() || !scene.calls_left) return null;
  const usable = gestures();
  return usable.includes(preferredGesture) ? preferredGesture : usable[0];
}

function setDraft(next) {
  draft = next;
  drawControls();
}

function switchGesture() {
  preferredGesture = gesture() === "crop" ? "select" : "crop";
  setDraft({});
}

function sendDraft() {
  act(draft.frames ? { frames: draft.frames } : { target: draft.target, boxes: draft.boxes });
}

function drag(event) {
  const picture = event.target.closest(".croppable");
  if (!picture || event.button || !event.isPrimary || isBusy()) return;
  if (event.pointerType === "touch" && !draft.isArmed) return;
  const before = draft;
  const target = Number(picture.dataset.target);
  const kept = draft.isArmed && draft.target === target ? draft.boxes : [];
  const onGrid = ({ clientX, clientY }) => {
    const { left, top, width, height } = picture.getBoundingClientRect();
    const shares = [(clientX - left) / width, (clientY - top) / height];
    return shares.map((share) => Math.round(GRID * Math.min(1, Math.max(0, share))));
  };
  const [x, y] = onGrid(event);
  picture.setPointerCapture(event.pointerId);
  picture.onpointermove = (moved) => {
    if (!moved.isPrimary) return;
    const [u, v] = onGrid(moved);
    const distance = Math.hypot(moved.clientX - event.clientX, moved.clientY - event.clientY);
    const isBox = distance >= LEAST_DRAG_PX && u !== x && v !== y;
    const box = [Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)];
    setDraft(isBox ? { target, boxes: [...kept, box] } : before);
  };
  picture.onlostpointercapture = () => {
    picture.onpointermove = null;
  };
}

function pick(event) {
  const picture = event.target.closest(".selectable");
  const isOtherKey = event.key && ![" ", "Enter"].includes(event.key);
  if (!picture || isBusy() || isOtherKey) return;
  event.preventDefault();
  const frame = Number(picture.dataset.frame);
  const frames = new Set(draft.frames);
  if (!frames.delete(frame)) frames.add(frame);
  setDraft({ frames: [...frames].sort((a, b) => a - b) });
}

// Marks each picture with what can be done to it now, and with the draft.
function drawDraft() {
  const now = gesture();
  $("main").classList.toggle("armed", Boolean(draft.isArmed));
  for (const picture of document.querySelectorAll(".picture")) {
    const { target, frame } = picture.dataset;
    const isSelectable = now === "select" && Boolean(frame);
    const isPicked = Boolean(draft.frames?.includes(Number(frame)));
    picture.classList.toggle("croppable", now === "crop" && Boolean(target));
    picture.classList.toggle("selectable", isSelectable);
    picture.role = isSelectable ? "checkbox" : null;
    picture.ariaChecked = isSelectable ? String(isPicked) : null;
    if (isSelectable) picture.tabIndex = 0;
    else picture.removeAttribute("tabindex");
    for (const box of picture.querySelectorAll(".draft")) box.remove();
    if (draft.boxes && Number(target) === draft.target) {
      picture.append(...draft.boxes.map((box) => boxView("draft", box)));
    }
  }
}
