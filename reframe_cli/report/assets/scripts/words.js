// What the page calls things, and what it says they mean.

const SCORES = {
  accuracy: ["Accuracy", "The mean grade of the answers. For a benchmark, its own metric."],
  image_accuracy: ["Images", "Accuracy on questions about images."],
  video_accuracy: ["Video", "Accuracy on questions about videos."],
  direct_accuracy: ["Without tools", "Accuracy when no call is allowed."],
  tool_gain: ["Tool gain", "Accuracy with tools less accuracy without, in points."],
  image_tool_gain: ["Tool gain on images", "Accuracy with tools less without, on images alone."],
  video_tool_gain: ["Tool gain on video", "Accuracy with tools less without, on video alone."],
  dependence: [
    "Dependence on crops",
    "Of the errors made with a useless crop, the share that the right crop removes.",
  ],
  video_dependence: ["Dependence on frames", "The same, for selected frames."],
  judged_accuracy: ["Judged", "Accuracy with the judge's verdicts, which are model-labelled."],
  judged_direct_accuracy: ["Judged, no tools", "The same, when no call is allowed."],
  judged_tool_gain: ["Judged gain", "The difference of those two, in points."],
};

const HABITS = {
  call_rate: ["Makes a call", "Episodes with at least one call."],
  failed_call_rate: ["Failed calls", "Calls that the tool refused."],
  hold_rate: ["Fetches the evidence", "Episodes that got at least nine tenths of it."],
  fixed_hold_rate: [
    "Best fixed view",
    "The same, had it always fetched one place, with views of its own size.",
  ],
  iou: ["Overlap", "How closely valid calls match the widened evidence (IoU)."],
  invalid_rate: ["Badly formed", "Final turns that break the answer's format."],
  unreadable_rate: ["Unreadable", "Calls whose meaning could not be made out."],
  visual_tokens: ["Visual tokens", "The mean count for a question."],
};

const CONDITIONS = {
  direct: ["Without tools"],
  natural: ["Its own calls"],
  gt: ["The evidence"],
  random: ["Something else"],
  blank: ["Grey"],
};

// The models of `reframe demo`.
const STAGES = new Map([
  ["base", "The tiny pretrained model that all the others start from"],
  ["image_rl", "The image specialist, trained by GD-GRPO to crop"],
  ["video_rl", "The video specialist, trained by GD-GRPO to select frames"],
  ["og_mopd", "The student, distilled from both specialists by OG-MOPD"],
  ["grpo", "A baseline: GRPO on images, rewarded for the answer alone"],
  ["mix_rl", "A baseline: one GD-GRPO run on both tasks"],
  ["mopd", "A baseline: distilled from both specialists, with no gate"],
]);

const FADES = "Its bonus for a call fades to 0, so it can fall while the model improves";
const GREEDY = "Percent, decoded greedily";
const HOLDS = "Percent of episodes that fetch the evidence";

// The curves that are shown first. A `share` runs from 0 to 1. In a run with OG-MOPD's gate, a
// `helped` one counts the calls that were injected, and what followed them.
const METRICS = new Map(
  Object.entries({
    "eval/accuracy": { title: "Held-out accuracy", about: GREEDY },
    "eval/failed_call_rate": { title: "Held-out failed calls", about: GREEDY },
    "eval/hold_rate": { title: "Held-out aim", about: HOLDS },
    "train_eval/accuracy": {
      title: "Accuracy on training rows",
      about: "Percent of a few rows that it was taught, decoded greedily",
    },
    "train_eval/failed_call_rate": { title: "Failed calls on training rows", about: GREEDY },
    "train_eval/hold_rate": { title: "Aim on training rows", about: HOLDS },
    unaided_rate: {
      title: "Needs no help",
      about: "Episodes in which the gate had no call to inject",
      share: true,
    },
    "reward/answer": {
      title: "Right answers",
      about: "In training, as sampled",
      share: true,
      helped: true,
    },
    "reward/trained": {
      title: "Reward trained on",
      about:
        "The one from which the advantages were made. If it is the shaped reward, its bonus fades",
    },
    "reward/total": { title: "Shaped reward", about: FADES, helped: true },
    call_rate: { title: "Looks closer", about: "Episodes with a call", share: true, helped: true },
    iou: {
      title: "Aim",
      about: "Overlap of valid calls with the evidence, as rewarded",
      share: true,
      helped: true,
    },
    failed_call_rate: {
      title: "Failed calls",
      about: "Episodes with a call that the tool refused",
      share: true,
      helped: true,
    },
    entropy: {
      title: "Entropy",
      about: "Per sampled token, in nats. Near 0, the model has stopped exploring",
    },
    clipped_rate: {
      title: "Clipped tokens",
      about: "Tokens whose update the objective cut off",
      share: true,
    },
    silent_rate: {
      title: "Silent groups",
      about: "Groups whose rollouts all earn the same, and so teach nothing",
      share: true,
    },
    kl: { title: "Divergence", about: "Per token, from the reference or the teacher" },
    jsd: { title: "Jensen-Shannon divergence", about: "Per token, from the teacher" },
    loss: { title: "Loss", about: "All of its terms" },
  }),
);

// Why an answer is wrong, as `causes.py` decides it. The first four are always listed.
const CAUSES = new Map(
  Object.entries({
    never_looked: ["Never looked", "It had tools, and answered without a call."],
    wrong_place: [
      "Looked in the wrong place",
      "What it fetched lacks the evidence, or part of it.",
    ],
    misread: [
      "Looked rightly, and misread",
      "It fetched the evidence, and still answered wrongly.",
    ],
    bad_format: ["Bad format", "No answer could be read from its last turn."],
    failed_calls: ["Its calls failed", "It tried to look, and every call was refused."],
    no_evidence: [
      "Looked; no evidence to check",
      "The row does not say where the answer is, so its aim cannot be judged.",
    ],
    untraced: [
      "Looked; its place is unknown",
      "Its calls, such as a turn or a user's tool, cannot be held against the row's evidence.",
    ],
    no_tools: ["Had no tools", "It could not look closer."],
    no_reply: ["No reply", "The model or the row failed, so there is no episode. It earns 0."],
    unread: ["Unknown", "The run's own dialect was not imported, so its calls were not read."],
  }),
);
const MAIN_CAUSES = [...CAUSES.keys()].slice(0, 4);

// For lists, where a whole name would not fit.
const BRIEF_CAUSES = new Map([
  ["wrong_place", "Wrong place"],
  ["misread", "Misread"],
  ["no_evidence", "No evidence marked"],
  ["untraced", "Place unknown"],
  ["unread", "Cause unknown"],
]);
const briefCause = (cause) => BRIEF_CAUSES.get(cause) ?? CAUSES.get(cause)[0];

const TERMS = {
  answer: ["Answer", "Its grade, from 0 to 1."],
  call: ["Call", "Did it call when a call helps? This fades as training goes on."],
  observation: ["Observation", "How closely did its calls match the widened evidence?"],
  penalty: ["Penalty", "Failed or repeated calls, the wrong tool, and a badly formed answer."],
};

const STOPS = new Map([
  ["turn_limit", "The turn ran out of tokens."],
  ["episode_limit", "The episode ran out of tokens."],
  ["context_limit", "The context was full."],
]);

const MARK_NAMES = {
  tight: "Evidence",
  evidence: "Evidence, as widened for the reward",
  proposed: "Its call",
  rejected: "Rejected call",
  injected: "Injected call",
};

const AIM_ONLY = "taught where to look, but not to answer afterwards";
const FOR_MORE = "reframe report with --id ID or a larger --max-mb";
