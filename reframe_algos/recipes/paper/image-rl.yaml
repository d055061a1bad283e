# The paper's image specialist: GD-GRPO for one epoch. Give data=.../image.parquet.
model: Qwen/Qwen3.5-9B
out: runs/image-rl
seed: 42
questions: 128
algorithm: {name: gd-grpo, mode: image, rollouts: 8, kl_weight: 0.03, drop_probability: 0.5}
env:
  prompts: paper
  frame_sizing: paper
  true_times: false
  padded_results: false
  cache_mb: 12000  # room for a batch's vision features
  disk_cache_mb: 32000  # and for its videos' frames
sampling: {temperature: 1.0, top_p: 0.95, stop: ["<|box_start|>", "<|box_end|>"]}
optimizer: {lr: 1.0e-6, betas: [0.9, 0.95], weight_decay: 0.1, warmup: 0.1, schedule: cosine}
rollout_batch: 32  # 4 questions are prefilled at once
activation_checkpointing: true
save_every: 50
