// One metric's chart. A line is {run, points}, and a point is [step, value].

const CHART = { width: 380, height: 210, left: 46, right: 368, top: 10, bottom: 186 };
const RUNS_IN_TIP = 10;
const DOTTED_BELOW = 12; // points

// About `count` round numbers that span `low` to `high`, at least `leastGap` apart.
function ticks(low, high, count, leastGap = 0) {
  const isFlat = high - low <= 1e-9 * Math.abs(high);
  if (isFlat && low === 0) return ticks(0, 1, count, leastGap);
  if (isFlat) return ticks(low - Math.abs(low) / 10, high + Math.abs(high) / 10, count, leastGap);
  const rough = (high - low) / count;
  const power = 10 ** Math.floor(Math.log10(rough));
  const factor = [1, 2, 5, 10].find((each) => each * power >= rough * 0.999);
  const gap = Math.max(leastGap, factor * power);
  const first = Math.floor(low / gap + 1e-9);
  const last = Math.ceil(high / gap - 1e-9);
  return Array.from({ length: last - first + 1 }, (_, place) => (first + place) * gap);
}

// Each point becomes the mean of its neighbours. The window narrows at the ends, so that neither
// end is moved.
function smoothed(points) {
  const reach = Math.floor(points.length / 20);
  return points.map(([step], place) => {
    const near = Math.min(reach, place, points.length - 1 - place);
    const values = points.slice(place - near, place + near + 1).map(([, value]) => value);
    return [step, mean(values)];
  });
}

function nearestPoint(points, step) {
  const distance = (point) => Math.abs(point[0] - step);
  return points.reduce((best, point) => (distance(point) < distance(best) ? point : best));
}

// The ticks of both axes, where a step and a value are drawn, and how a value is written.
function scalesOf(lines, isShare) {
  const points = lines.flatMap((line) => line.points);
  const values = points.map(([, value]) => value);
  const lastStep = Math.max(1, ...points.map(([step]) => step));
  const highest = Math.max(...values);
  const ceiling = isShare && highest <= 1 ? 1.001 : Infinity;
  const ys = ticks(Math.min(...values), highest, 5).filter((tick) => tick <= ceiling);
  const { left, right, top, bottom } = CHART;
  return {
    xs: ticks(0, lastStep, 7, 1).filter((tick) => tick <= lastStep),
    ys,
    x: (step) => left + ((right - left) * step) / lastStep,
    y: (value) => bottom - ((bottom - top) * (value - ys[0])) / (ys.at(-1) - ys[0]),
    stepAt: (x) => ((x - left) / (right - left)) * lastStep,
    say: (value) => (isShare ? `${brief(100 * value)}%` : brief(value)),
  };
}

function axes({ xs, ys, x, y, say }) {
  const level = (tick) => [
    svg("line.grid", { x1: CHART.left, x2: CHART.right, y1: y(tick), y2: y(tick) }),
    svg("text", { x: CHART.left - 6, y: y(tick) + 4, "text-anchor": "end" }, say(tick)),
  ];
  const step = (tick) =>
    svg(
      "text",
      { x: x(tick), y: CHART.height - 6, "text-anchor": "middle" },
      tick ? `${tick}` : "step 0",
    );
  return [ys.map(level), xs.map(step)];
}

function dot(run, [step, value], { x, y }) {
  return svg("circle", { cx: x(step), cy: y(value), r: 3, fill: run.colour });
}

function curve({ run, points }, scales, smooth) {
  const place = ([step, value]) => `${scales.x(step).toFixed(1)},${scales.y(value).toFixed(1)}`;
  const trace = (kind, shown) =>
    svg(`polyline.${kind}`, {
      points: shown.map(place).join(" "),
      stroke: run.colour,
      "stroke-dasharray": run.dash || null,
    });
  return [
    smooth && trace("raw", points),
    trace("line", smooth ? smoothed(points) : points),
    points.length < DOTTED_BELOW && points.map((point) => dot(run, point, scales)),
  ];
}

// The values at the step that is pointed at or tapped.
function readout(lines, scales) {
  const cursor = svg("g");
  const tip = h(".tip");
  const show = (event) => {
    const frame = event.currentTarget.getBoundingClientRect();
    const across = (event.clientX - frame.left) / frame.width;
    const [step] = nearestPoint(
      lines.flatMap((line) => line.points),
      scales.stepAt(across * CHART.width),
    );
    const found = lines
      .filter(({ points }) => points[0][0] <= step && step <= points.at(-1)[0])
      .map(({ run, points }) => ({ run, point: nearestPoint(points, step) }))
      .sort((a, b) => b.point[1] - a.point[1]);
    const x = scales.x(step);
    const rule = svg("line.cursor", { x1: x, x2: x, y1: CHART.top, y2: CHART.bottom });
    const entry = ({ run, point }) =>
      h("div", swatch(run), h("span", run.name), h("b", scales.say(point[1])));
    fill(
      cursor,
      rule,
      found.map(({ run, point }) => dot(run, point, scales)),
    );
    fill(tip, h("b", `Step ${step}`), found.slice(0, RUNS_IN_TIP).map(entry));
    tip.classList.toggle("left", across > 0.55);
  };
  const hide = (event) => {
    if (event.pointerType === "touch") return; // a finger leaves as soon as it has tapped
    fill(cursor);
    fill(tip);
  };
  return {
    cursor,
    tip,
    handlers: { onpointerdown: show, onpointermove: show, onpointerleave: hide },
  };
}

function chart(key, runs, smooth) {
  const { title = key, about, share } = METRICS.get(key) ?? {};
  const lines = runs
    .filter((run) => run.curves.has(key))
    .map((run) => ({ run, points: run.curves.get(key) }));
  if (!lines.length) return null;
  const scales = scalesOf(lines, share);
  const { cursor, tip, handlers } = readout(lines, scales);
  const attributes = {
    viewBox: `0 0 ${CHART.width} ${CHART.height}`,
    role: "img",
    "aria-label": `${title}, by step`,
    ...handlers,
  };
  const drawing = svg(
    "svg",
    attributes,
    axes(scales),
    lines.map((line) => curve(line, scales, smooth)),
    cursor,
  );
  const caption = h("figcaption", h("b", title), about && h("small", about));
  return h("figure.card.chart", { "data-metric": key }, caption, drawing, tip);
}
