// The page's frame and its tabs.

const NOTES_UNFOLDED = 2;

const TABS = [
  {
    name: "overview",
    title: "Overview",
    draw: () => [resultsView(), curvesView()],
    hasContent: DATA.results.length + TRAINED.length > 0,
  },
  { name: "failures", title: "Failures", draw: failuresView, hasContent: COUNTED.length > 0 },
  { name: "episodes", title: "Episodes", draw: episodesView, hasContent: PLAYED.length > 0 },
  {
    name: "settings",
    title: "Settings",
    draw: settingsView,
    hasContent: WITH_RECIPE.length + EVALUATED.length > 0,
  },
].filter((tab) => tab.hasContent);

function notesView() {
  const notes = DATA.runs.flatMap((run) =>
    run.notes.map((note) => h("p.notice", `${run.name}: ${note}`)),
  );
  if (notes.length <= NOTES_UNFOLDED) return notes;
  return h("details.notes", h("summary", "Parts of these runs could not be read"), notes);
}

function topBar() {
  const link = ({ name, title }) =>
    h("a", { href: `#${name}`, "aria-current": name === view.tab ? "page" : null }, title);
  const brand = h("span.brand", h("i"), "Reframe");
  return h("header.top", h(".inner", brand, h("h1", DATA.title), h("nav", TABS.map(link))));
}

function show() {
  readAddress();
  // The failures count episodes, so a report with no overview opens at those.
  const usual = TABS.find(({ name }) => name !== "failures") ?? TABS[0];
  const tab = TABS.find(({ name }) => name === view.tab) ?? usual;
  view.tab = tab?.name ?? "";
  const isEmpty = TABS.every(({ name }) => name === "settings");
  const empty = isEmpty && h("p.empty", "Nothing has been logged yet.");
  fill(frame, topBar(), h("main", notesView(), empty, tab?.draw()));
  writeAddress();
}

const frame = document.body.appendChild(h("div"));
document.title = `${DATA.title} · Reframe`;
addEventListener("hashchange", () => {
  show();
  scrollTo(0, 0);
});
show();
