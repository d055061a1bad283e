// What the page calls things, and what it says they mean.

const SCORES = {
  accuracy: ["Accuracy", "Questions answered rightly, with tools. For a benchmark, its own metric."],
  image_accuracy: ["Images", "Accuracy on questions about images."],
  video_accuracy: ["Video", "Accuracy on questions about videos."],
  direct_accuracy: ["Without tools", "Accuracy when no call is allowed."],
  tool_gain: ["Tool gain", "Accuracy with tools less accuracy without, in points."],
  dependence: ["Dependence", "Of the errors made with a useless crop, the share that the right crop removes."],
  video_dependence: ["Video dependence", "The same, for selected frames."],
  judged_accuracy: ["Judged", "Accuracy with the judge's verdicts, which are model-labelled."],
  judged_direct_accuracy: ["Judged, no tools", "The same, when no call is allowed."],
  judged_tool_gain: ["Judged gain", "The difference of those two, in points."],
};

const HABITS = {
  call_rate: ["Calls", "Episodes with at least one call."],
  iou: ["Overlap", "How well valid calls cover the evidence (IoU)."],
  invalid_rate: ["Badly formed", "Final turns that break the answer's format."],
  unreadable_rate: ["Unreadable", "Calls whose meaning could not be made out."],
  visual_tokens: ["Visual tokens", "The mean for a question: a count, not a percentage."],
};

const CONDITIONS = {
  direct: ["Without tools"],
  natural: ["Its own calls"],
  gt: ["The evidence"],
  random: ["Something else"],
  blank: ["Grey"],
};

// The curves that are shown first, with their titles, meanings, and whether they are shares of 1.
const METRICS = new Map([
  ["eval/accuracy", ["Held-out accuracy", "Percent, decoded greedily"]],
  ["eval/failed_call_rate", ["Held-out failed calls", "Percent, decoded greedily"]],
  ["eval/hold_rate", ["Held-out aim", "Percent of crops that hold the evidence"]],
  ["train_eval/accuracy", ["Accuracy on training rows", "Percent of a few rows that it was taught, decoded greedily"]],
  ["train_eval/failed_call_rate", ["Failed calls on training rows", "Percent, decoded greedily"]],
  ["train_eval/hold_rate", ["Aim on training rows", "Percent of crops that hold the evidence"]],
  ["reward/answer", ["Right answers", "In training, as sampled", true]],
  ["reward/total", ["Reward", "The sum of the four terms"]],
  ["call_rate", ["Looks closer", "Episodes with a call", true]],
  ["iou", ["Aim", "Overlap of valid calls with the evidence, as rewarded", true]],
  ["repair_rate", ["Repairs", "Episodes in which a call was injected", true]],
  ["failed_call_rate", ["Failed calls", "Episodes with a call that the tool refused", true]],
  ["kl", ["Divergence", "Per token, from the reference or the teacher"]],
  ["loss", ["Loss", "All of its terms"]],
]);

const TERMS = {
  answer: ["Answer", "Was it right?"],
  call: ["Call", "Did it call when a call helps? This fades as training goes on."],
  observation: ["Observation", "How much of the evidence did it fetch?"],
  penalty: ["Penalty", "Failed, repeated or misplaced calls, and a badly formed answer."],
};

const FAULTS = new Map([
  ["unexecuted_tool_call", "it holds a call that did not run"],
  ["special_token", "it holds a control token"],
  ["boxed_count", "it needs exactly one boxed answer"],
  ["unbalanced_boxed", "its box is not closed"],
  ["trailing_text", "text follows the answer"],
  ["unbalanced_tool_response", "it has a stray tool tag"],
  ["repeated_text", "it repeats a line"],
  ["length", "it was cut off"],
]);

const STOPS = new Map([
  ["turn_limit", "The turn ran out of tokens."],
  ["episode_limit", "The episode ran out of tokens."],
  ["context_limit", "The context was full."],
]);
