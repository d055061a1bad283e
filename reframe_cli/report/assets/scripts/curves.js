// Learning curves: a chart for each metric, with a line for each run.

const moves = (run, key) => run.curves.get(key)?.some(([, value]) => value !== 0) ?? false;

// Under OG-MOPD's gate, a model is at first helped in most episodes and later in few. Its answers
// and its aim then seem to get worse as it learns, so they are shown apart from the others'.
const GATED = TRAINED.filter((run) => moves(run, "repair_rate"));
for (const run of GATED) {
  const unaided = run.curves.get("repair_rate").map(([step, share]) => [step, 1 - share]);
  run.curves.set("unaided_rate", unaided);
}
const isHelped = (run, key) => GATED.includes(run) && METRICS.get(key)?.helped === true;

const HELPED_NOTE =
  "The gate replaces a missing or poor call with the right one, and these count those calls. " +
  "They start high, and can fall as the model takes over. " +
  "“Needs no help” shows what it has learnt.";

function curvesView() {
  if (!TRAINED.length) return null;
  const keys = keysOf(TRAINED, "curves");
  const isTelling = (key) => TRAINED.some((run) => moves(run, key)) || key === "reward/answer";
  const first = [...METRICS.keys()].filter((key) => keys.includes(key) && isTelling(key));
  const rest = keys.filter((key) => !first.includes(key)).sort();
  const hidden = new Set();
  let smooth = true;

  const own = h(".charts");
  const helped = h(".charts");
  const others = h(".charts");
  const names = GATED.map((run) => run.name).join(", ");
  const helpedPart = h(
    "details.helped",
    { ontoggle: draw },
    h("summary", `Counting injected calls: ${names}`),
    h("p.about", HELPED_NOTE),
    helped,
  );
  const othersPart = h(
    "details.others",
    { ontoggle: draw },
    h("summary", plural(rest.length, "more metric")),
    others,
  );

  function draw() {
    const shown = TRAINED.filter((run) => !hidden.has(run));
    const chartOf = (key, withHelp) =>
      chart(
        key,
        shown.filter((run) => isHelped(run, key) === withHelp),
        smooth,
      );
    fill(
      own,
      first.map((key) => chartOf(key, false)),
    );
    fill(helped, helpedPart.open && [...first, ...rest].map((key) => chartOf(key, true)));
    fill(others, othersPart.open && rest.map((key) => chartOf(key, false)));
  }

  function runSwitch(run) {
    const about = joined([isAimOnly(run) && AIM_ONLY, !run.finished && "unfinished"]);
    const label = [swatch(run), run.name, about !== "" && h("small", about)];
    return toggle(label, true, (on) => {
      if (on) hidden.delete(run);
      else hidden.add(run);
      draw();
    });
  }

  const onchange = (event) => {
    smooth = event.target.checked;
    draw();
  };
  const smoothing = h("label", h("input", { type: "checkbox", checked: "", onchange }), " Smooth");
  draw();
  return section(
    "Learning curves",
    "Point at a chart, or tap it, to read its values. Press a run to hide it.",
    h(".chips.legend", TRAINED.map(runSwitch), h("span.gap"), smoothing),
    own,
    GATED.length > 0 && helpedPart,
    rest.length > 0 && othersPart,
  );
}
