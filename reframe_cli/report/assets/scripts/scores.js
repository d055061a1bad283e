// Scores in tables. A score is its value, then the ends of its interval if it has one.

function scoreBar([value, low, high], [least, most]) {
  const at = (number) => `${(100 * (number - least)) / (most - least)}%`;
  const span = (from, to) => ({ style: { left: at(from), width: at(least + to - from) } });
  const bar = h(value < 0 ? "i.bar.loss" : "i.bar", span(Math.min(0, value), Math.max(0, value)));
  const zero = least < 0 && h("i.zero", { style: { left: at(0) } });
  const whisker = high > low && h("i.whisker", span(low, high));
  return h("span.track", bar, zero, whisker);
}

// A narrow page has no column heads, and shows each cell's `label` in their place.
function scoreCell(score, label, range, ...more) {
  if (!score) return h("td.score.none", { "data-label": label }, "–");
  const [value, low, high] = score;
  const interval = h("span.interval", high > low && `${fixed(low)} to ${fixed(high)}`);
  return h(
    "td.score",
    { "data-label": label },
    h("b", fixed(value)),
    interval,
    scoreBar(score, range),
    more,
  );
}

// `heads` are those of the columns after the first.
function figuresTable(kind, heads, rows) {
  const head = h(
    "tr",
    h("td"),
    heads.map((text) => h("th", { scope: "col" }, text)),
  );
  const tag = `table.figures.${kind}${heads.length <= 5 ? ".roomy" : ""}`;
  const style = { "--columns": heads.length };
  return h(".card.scroll", h(tag, { style }, h("thead", head), h("tbody", rows)));
}
