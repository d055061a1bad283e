// The page's state, and how it changes. The page knows no rule: the server plays the turns.

const $ = (id) => document.getElementById(id);
const TURN_PAUSE_MS = 900;
const SAVED = "reframe-playground";

let about = { count: 1 };
let setup = { index: 0, drop: false, gate: false, mix: false, question: "", answer: "" };
let scene = null;
let played = []; // the person's turns, which are kept while the model is watched
let isWatching = false;
let latestTask = 0;

const isBusy = () => $("main").ariaBusy === "true";
const isLive = () => Boolean(scene) && !isWatching && !scene.result;

async function request(path, body) {
  const post = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  };
  const response = await fetch(`api/${path}`, body && post).catch(() => {
    throw new Error("The playground has stopped. Start it again with `reframe play`.");
  });
  const failure = { error: "The playground failed. Its terminal says why." };
  const content = await response.json().catch(() => failure);
  if (!response.ok) throw new Error(content.error);
  return content;
}

// `work` is given a function that says whether it is still the newest thing asked for.
async function task(hint, work) {
  latestTask += 1;
  const number = latestTask;
  const isCurrent = () => number === latestTask;
  $("main").ariaBusy = "true";
  $("error").hidden = true;
  drawControls(hint);
  try {
    await work(isCurrent);
  } catch (error) {
    if (!isCurrent()) return;
    $("error").textContent = error.message;
    $("error").hidden = false;
  }
  if (!isCurrent()) return;
  $("main").ariaBusy = "false";
  drawControls();
}

async function load(turns, isCurrent) {
  let next = null;
  try {
    next = await request("play", { setup, turns });
  } finally {
    // A question that cannot be read must not show the last one's pictures.
    if (isCurrent() && (next || !turns.length)) {
      played = turns;
      isWatching = false;
      showScene(next);
      remember();
    }
  }
}

const play = (turns) => task("Loading…", (isCurrent) => load(turns, isCurrent));

function act(turn) {
  if (!isBusy()) play([...played, turn]);
}

function change(changes) {
  setup = { ...setup, ...changes };
  setup.index = (setup.index + about.count) % about.count;
  showSetup();
}

function restart(changes) {
  change(changes);
  return play([]);
}

// `query` is an id, a number or a part of a question.
function find(query) {
  return task("Searching…", async (isCurrent) => {
    const { index } = await request("find", { query, after: setup.index });
    if (!isCurrent()) return;
    change({ index });
    await load([], isCurrent);
  });
}

const addressed = () => decodeURIComponent(location.hash.slice(1));

// The address names the question. The rest is kept for a reload of this tab.
function remember() {
  const name = about.own_file ? "" : (scene?.id ?? String(setup.index + 1));
  history.replaceState(null, "", `#${encodeURIComponent(name.toWellFormed())}`);
  sessionStorage.setItem(SAVED, JSON.stringify({ page: location.href, setup }));
}

function remembered() {
  const saved = JSON.parse(sessionStorage.getItem(SAVED));
  return saved?.page === location.href ? saved.setup : null;
}

function watch() {
  const hint = "The model is playing…";
  return task(hint, async (isCurrent) => {
    for (const next of await request("watch", setup)) {
      if (!isCurrent()) return;
      isWatching = true;
      showScene(next);
      drawControls(hint);
      if (!next.result) await new Promise((resolve) => setTimeout(resolve, TURN_PAUSE_MS));
    }
  });
}

function swap() {
  return task("The model is answering again, from other pixels…", async (isCurrent) => {
    const swapped = await request("swap", setup);
    if (!isCurrent()) return;
    fill($("swaps"), swapsView(scene, swapped));
    reveal($("swaps"));
  });
}
