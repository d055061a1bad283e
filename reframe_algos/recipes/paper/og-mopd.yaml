# The paper's student, distilled from the two specialists. Give data=.../mix.parquet.
model: Qwen/Qwen3.5-9B
out: runs/og-mopd
seed: 42
questions: 224
algorithm:
  name: og-mopd
  updates_per_batch: 4
  teachers: {image: runs/image-rl/model, video: runs/video-rl/model}
env:
  prompts: paper
  frame_sizing: paper
  true_times: false
  padded_results: false
  episode_tokens: 2048
  cache_mb: 12000
  disk_cache_mb: 32000
sampling: {temperature: 1.0, top_p: 0.95}
optimizer: {lr: 1.0e-6, betas: [0.9, 0.95], weight_decay: 0.1, warmup: 0.1, schedule: cosine}
rollout_batch: 8  # 8 questions are prefilled at once
activation_checkpointing: true
save_every: 50
