# The shipped recipes that have changed since 0.1.0, as they were. A run that 0.1.0 began goes on under these.
paper/image-rl:
  model: Qwen/Qwen3.5-9B
  out: runs/image-rl
  seed: 42
  questions: 128
  algorithm: {name: gd-grpo, mode: image, rollouts: 8, kl_weight: 0.03, drop_probability: 0.5}
  env: {cache_mb: 12000, disk_cache_mb: 32000}
  sampling: {temperature: 1.0, top_p: 0.95, stop: ["<|box_start|>", "<|box_end|>"]}
  optimizer: {lr: 1.0e-6, betas: [0.9, 0.95], weight_decay: 0.1, warmup: 0.1, schedule: cosine}
  rollout_batch: 32
  activation_checkpointing: true
  save_every: 50
paper/og-mopd:
  model: Qwen/Qwen3.5-9B
  out: runs/og-mopd
  seed: 42
  questions: 224
  algorithm:
    name: og-mopd
    updates_per_batch: 4
    teachers: {image: runs/image-rl/model, video: runs/video-rl/model}
  env: {episode_tokens: 2048, cache_mb: 12000, disk_cache_mb: 32000}
  sampling: {temperature: 1.0, top_p: 0.95}
  optimizer: {lr: 1.0e-6, betas: [0.9, 0.95], weight_decay: 0.1, warmup: 0.1, schedule: cosine}
  rollout_batch: 8
  activation_checkpointing: true
  save_every: 50
1-gpu/image-rl:
  model: Qwen/Qwen3.5-9B
  out: runs/image-rl
  seed: 42
  questions: 16
  algorithm: {name: gd-grpo, mode: image, rollouts: 8, kl_weight: 0.03, drop_probability: 0.5}
  env: {cache_mb: 12000, disk_cache_mb: 32000}
  sampling: {temperature: 1.0, top_p: 0.95, stop: ["<|box_start|>", "<|box_end|>"]}
  optimizer: {lr: 1.0e-5, betas: [0.9, 0.95], weight_decay: 0.1, warmup: 0.1, schedule: cosine}
  rollout_batch: 16
  activation_checkpointing: true
  save_every: 50
  lora: {rank: 16}
  resize: pillow
1-gpu/og-mopd:
  model: Qwen/Qwen3.5-9B
  out: runs/og-mopd
  seed: 42
  questions: 28
  algorithm:
    name: og-mopd
    updates_per_batch: 4
    teachers: {image: runs/image-rl/model, video: runs/video-rl/model}
  env: {episode_tokens: 2048, cache_mb: 12000, disk_cache_mb: 32000}
  sampling: {temperature: 1.0, top_p: 0.95}
  optimizer: {lr: 1.0e-5, betas: [0.9, 0.95], weight_decay: 0.1, warmup: 0.1, schedule: cosine}
  rollout_batch: 8
  activation_checkpointing: true
  save_every: 50
  lora: {rank: 16}
  resize: pillow
smolvlm/sft:
  model: HuggingFaceTB/SmolVLM-256M-Instruct
  out: runs/smolvlm/sft
  steps: 120
  questions: 2
  algorithm: {name: sft, other_modes: [mix]}
  env:
    prompts: short
    image_tokens: 400
    frame_tokens: 400
    crop_tokens: 400
    video_frames: 16
    beneficial_coverage: 0.35
    context_tokens: 8192
    turn_tokens: 96
  lora: {rank: 16}
  optimizer: {lr: 1.0e-3, weight_decay: 0}
  micro_batch_tokens: 2048
  save_every: 20
  keep_checkpoints: 1
smolvlm/gd-grpo:
  model: runs/smolvlm/sft/model
  out: runs/smolvlm/gd-grpo
  steps: 4
  questions: 2
  algorithm: {name: gd-grpo, rollouts: 8, token_divisor: 96}
  lora: {rank: 16}
  optimizer: {lr: 5.0e-5, weight_decay: 0, schedule: constant}
  micro_batch_tokens: 2048
  save_every: 2
  keep_checkpoints: 1
  trajectories_every: 1
smolvlm/og-mopd:
  model: runs/smolvlm/sft/model
  out: runs/smolvlm/og-mopd
  steps: 4
  questions: 6
  algorithm:
    name: og-mopd
    updates_per_batch: 2
    teachers: {image: runs/smolvlm/gd-grpo/model, video: runs/smolvlm/gd-grpo/model}
  lora: {rank: 16}
  optimizer: {lr: 5.0e-5, weight_decay: 0, schedule: constant}
  micro_batch_tokens: 2048
  save_every: 2
  keep_checkpoints: 1
  trajectories_every: 1
