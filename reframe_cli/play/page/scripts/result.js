// How an episode ended: the reward term by term, and the answers to swapped pictures.

const CONDITIONS = { gt: "Real", random: "Random", blank: "Grey" };

function verdictView({ prediction, right }, isKnown) {
  const answer = prediction || "no answer";
  if (!isKnown) return h("b.verdict", answer);
  return right ? h("b.verdict.right", `✓ ${answer}`) : h("b.verdict.wrong", `✗ ${answer}`);
}

const withOption = (scene, answer) =>
  Object.hasOwn(scene.options, answer) ? `${answer}, ${scene.options[answer]}` : answer;

function unpaidReason({ evidence, spans }) {
  const hasEvidence = evidence.length + spans.length > 0;
  return hasEvidence ? "a call earns nothing on this question" : "no evidence is marked";
}

function callReason(result) {
  if (result.terms.call > 0) return "a valid call, where one helps";
  if (result.terms.call < 0) return "a call was needless";
  if (result.applicability === "beneficial") return "no valid call, where one helps";
  return unpaidReason(result);
}

function observationReason(scene) {
  const { valid_calls, iou, weights, graded } = scene.result;
  if (!valid_calls) return graded ? "no call to pay for" : unpaidReason(scene.result);
  const calls = scene.turns.filter((turn) => turn.call);
  const boxes = calls.flatMap((turn) => turn.pictures).filter((one) => one.box && !one.turned);
  return joined(
    [
      `${weights.observation} × an overlap of ${fixed(iou, 2)} with the widened evidence`,
      calls.length > 1 && `a later call counts ${weights.later_call}`,
      boxes.length > 1 && "more crops than evidence boxes divide it",
    ],
    "; ",
  );
}

function penaltyReason(scene) {
  const failed = scene.turns.filter((turn) => turn.error).length;
  const fined = scene.turns.filter((turn) => !turn.error && turn.fine).length;
  const mistakes = [
    failed && plural(failed, "failed call"),
    fined && plural(fined, "repeated or unexpected call"),
    ...scene.result.faults.map((fault) => `a badly formed answer (${faultText(fault)})`),
  ];
  return joined(mistakes, ", ") || "no mistake";
}

function resultView(scene) {
  const { gold, terms, prediction, right } = scene.result;
  const isKnown = gold !== null;
  const reasons = {
    answer: isKnown ? `the right answer is ${withOption(scene, gold)}` : "no right answer is known",
    call: callReason(scene.result),
    observation: observationReason(scene),
    penalty: penaltyReason(scene),
    total: "",
  };
  const largest = Math.max(1, ...Object.values(terms).map(Math.abs));
  const rows = Object.entries(reasons).map(([name, why]) => {
    const style = { width: `${(100 * Math.abs(terms[name])) / largest}%` };
    const bar = h(terms[name] < 0 ? "span.bar.below" : "span.bar", { style });
    const value = h("td.value", signed(terms[name]));
    return h(`tr.${name}`, h("th", name, h("small", why)), h("td", bar), value);
  });
  const verdict = verdictView({ prediction: withOption(scene, prediction), right }, isKnown);
  return [h("h2", "Reward ", verdict), recapView(scene), h("table", rows)];
}

// The question again, since by now its heading may have scrolled away.
function recapView(scene) {
  const options = Object.entries(scene.options).map(([letter, text]) => `${letter}. ${text}`);
  return h("p.recap", scene.question, h("small", joined(options)));
}

function swapsView(scene, swapped) {
  const cells = swapped.map((swap) =>
    h(
      `.swap.${swap.condition}`,
      h("h3", CONDITIONS[swap.condition]),
      stripView(swap.pictures.map((picture) => figureView(picture, ""))),
      verdictView(swap, scene.result.gold !== null),
      h("details", h("summary", "Reply"), h("pre.said", swap.text)),
    ),
  );
  const wasForced = !scene.turns.some((turn) => turn.pictures.length);
  const changes = swapped.some(({ prediction }) => prediction !== swapped[0].prediction);
  const finding = changes
    ? "Its answer changes with the pixels: it used what it was shown."
    : "Its answer stays the same: it ignored the close-up, did not need it, or guessed alike.";
  const forced = wasForced && "It fetched no close-up, so the evidence was fetched for it.";
  return [note("", finding, forced), h(".swapped", cells)];
}
