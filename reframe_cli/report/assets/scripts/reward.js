// An episode's reward: the four shaped terms, and the number that it was trained on.

function overlapNote({ iou }) {
  if (iou == null) return "";
  return ` Overlap ${fixed(iou, 2)}${iou > 1 ? ", summed over its boxes" : ""}.`;
}

function trainedNote(group, { trained, reward }) {
  const own = group.run.recipe.get("algorithm.reward") ?? "null";
  if (own !== "null") return `What ${own} gave it.`;
  const equals = (value) => Math.abs(value - trained) < 1e-3;
  if (equals(reward.total)) return "Its advantage was made from this.";
  if (equals(reward.answer)) return "The grade alone. Its advantage was made from this.";
  return "The algorithm's own. Its advantage was made from this.";
}

function rewardView(group, episode) {
  const { reward, trained } = episode;
  const most = Math.max(1, ...[...Object.values(reward), trained ?? 0].map(Math.abs));
  const line = (key, name, about, value) =>
    h(
      `tr.${key}`,
      h("th", { scope: "row" }, name, about && h("small", about)),
      h("td", signedBar(value, most)),
      h("td", signed(value)),
    );
  const terms = Object.entries(TERMS).map(([key, [name, about]]) => {
    const overlap = key === "observation" ? overlapNote(episode) : "";
    return line(key, name, about + overlap, reward[key]);
  });
  const total = line("total", "Shaped total", null, reward.total);
  const used =
    trained != null && line("trained", "Trained on", trainedNote(group, episode), trained);
  const table = h("table", terms, total, used);
  if (advantageOf(episode) == null) return foldedReward(table);
  const lost = h("p.about", "This run did not log the reward that its advantage was made from.");
  return h(".reward", h("h3", "The reward, term by term"), table, trained == null && lost);
}

let isRewardOpen = false; // it stays so from one question to the next

// With no advantage, as in an evaluation, the reward is of less interest.
function foldedReward(table) {
  const ontoggle = (event) => {
    isRewardOpen = event.target.open;
  };
  const summary = h("summary", "The shaped reward, term by term");
  return h("details.reward", { open: isRewardOpen ? "" : null, ontoggle }, summary, table);
}
