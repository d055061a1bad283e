// A question's rollouts as cards, in their dropout subgroups.

// The reward that a card shows, and its name.
function cardReward(episode) {
  return episode.trained == null ? ["shaped", episode.reward.total] : ["reward", episode.trained];
}

function callsSummary(episode) {
  const calls = callsOf(episode);
  if (calls.some((call) => call.error)) return h("small.wrong", "failed");
  return h("small", calls.length ? plural(calls.length, "call") : "no call");
}

function rolloutCard(group, place, onChoose) {
  const episode = group.episodes[place];
  const advantage = advantageOf(episode);
  const most = Math.max(1, ...group.episodes.map((each) => Math.abs(advantageOf(each) ?? 0)));
  const [rewardName, reward] = cardReward(episode);
  const attributes = {
    "aria-pressed": place === view.rollout,
    "aria-label": `Rollout ${place + 1}, ${verdictOf(group, episode)}`,
    onclick: () => onChoose(place),
  };
  return h(
    passes(group, episode) ? "button.rollout" : "button.rollout.unmatched",
    attributes,
    h("span.row", h("b.number", `${place + 1}`), !group.unread && callsSummary(episode)),
    glance(group, episode),
    h("span.answered", answerOf(group, episode)),
    h("span.row", h("small", rewardName), h("span.earned", fixed(reward, 2))),
    advantage != null && [
      h("span.row", h("small", "advantage")),
      h("span.row", signedBar(advantage, most), h("b.advantage", signed(advantage))),
    ],
  );
}

function rolloutsView(group, onChoose) {
  const { episodes } = group;
  if (episodes.length < 2) return null;
  const isSplit = episodes.some((episode) => episode.drops);
  const subgroup = (drops) => {
    const places = [...episodes.keys()].filter((place) => episodes[place].drops === drops);
    if (!places.length) return null;
    const name = isSplit ? `Dropout ${drops ? "on" : "off"}` : "All rollouts";
    const average = mean(places.map((place) => cardReward(episodes[place])[1]));
    return h(
      drops ? ".subgroup.drops" : ".subgroup",
      h("h4", name, h("small", `mean ${fixed(average, 2)}`)),
      h(
        ".rollouts",
        places.map((place) => rolloutCard(group, place, onChoose)),
      ),
    );
  };
  const about = [
    episodes.some((episode) => advantageOf(episode) != null) &&
      "Training makes a rollout likelier if its advantage is above zero, and rarer if below. ",
    isSplit &&
      "In the subgroup with dropout, the originals vanish after the first successful call. ",
    episodes.some((episode) => !passes(group, episode)) && "Dashed ones do not pass the filters.",
  ];
  const some = episodes.length < group.rollouts ? `The first ${episodes.length} of ` : "";
  return h(
    ".group",
    h("h3", `${some}${group.rollouts} rollouts of this question`),
    h("p.about", about),
    h(".subgroups", subgroup(false), subgroup(true)),
  );
}
