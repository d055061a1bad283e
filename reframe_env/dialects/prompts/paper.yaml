# For the paper's recipes and the benchmarks. Like the paper's prompts, these ask the model to reason
# before it answers: with no tool, with a video, and in ten of the 14 benchmarks. The words are ours.
direct_task: >-
  Answer the question about the images or the video. First work through what you see, step by step,
  and only then give the answer.
select_rules: >-
  Use select on videos. List frame numbers of the original video in increasing order, no more than
  $max_share of them, and add one spare frame before and after each event. A later selection must
  come from the one before it, and keep no more than $max_share of that. Reason step by step about
  what the frames show before you call a tool or answer.
benchmark_ending: Reason step by step before you answer.
# The paper tells the model how many frames there are in training alone.
benchmark_video_note: ""
