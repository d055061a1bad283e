// Wiring the controls, and the first question.

const MODEL_NOTES = new Map([
  ["oracle", "It reads the answer from the row. The --model option loads a real one."],
  ["random", "It calls and answers by chance. The --model option loads a real one."],
]);

const clicks = {
  previous: () => restart({ index: setup.index - 1 }),
  next: () => restart({ index: setup.index + 1 }),
  onward: () => restart({ index: setup.index + 1 }),
  restart: () => play(played),
  undo: () => play(played.slice(0, -1)),
  tool: switchGesture,
  add: () => setDraft({ ...draft, isArmed: true }),
  clear: () => setDraft({}),
  call: sendDraft,
  example: () => {
    $("written").value = scene.example;
  },
  watch,
  swap,
};
for (const [id, handle] of Object.entries(clicks)) $(id).onclick = handle;

// The footer's buttons change places, so a double click's second half would press another.
const ignoreRepeat = (event) => event.detail > 1 && event.stopPropagation();
document.querySelector("footer").addEventListener("click", ignoreRepeat, { capture: true });

const forms = {
  free: () => act({ answer: $("answer").value }),
  raw: () => act({ text: $("written").value }),
  own: () => restart({ question: $("own-question").value, answer: $("own-answer").value }),
  search: () => find($("query").value),
};
for (const [id, handle] of Object.entries(forms)) {
  $(id).onsubmit = (event) => {
    event.preventDefault();
    handle();
  };
}

$("own").oninput = () => {
  $("unasked").hidden = false;
};
$("own-question").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $("own").requestSubmit();
};
for (const key of ["drop", "gate", "mix"]) {
  $(key).onchange = () => restart({ [key]: $(key).checked });
}
$("index").onchange = () => {
  const number = Math.min(about.count, Math.max(1, parseInt($("index").value) || 1));
  restart({ index: number - 1 });
};
$("main").addEventListener("pointerdown", drag);
$("main").addEventListener("click", pick);
$("main").addEventListener("keydown", pick);
addEventListener("hashchange", () => find(addressed()));

task("Loading…", async () => {
  about = await request("about");
  fill($("count"), `of ${counted(about.count)}`);
  $("index").max = about.count;
  $("nav").hidden = about.count < 2;
  $("search").hidden = about.count < 2;
  $("own").hidden = !about.own_file;
  fill($("model"), about.model);
  const modelNote = MODEL_NOTES.get(about.model);
  fill($("model-note"), modelNote ?? "It plays this question under the same switches.");
  const saved = remembered();
  if (saved || !addressed()) await restart(saved);
  else await find(addressed());
});
