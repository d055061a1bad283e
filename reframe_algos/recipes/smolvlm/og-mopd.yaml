# OG-MOPD from the warmed-up adapter. One GD-GRPO run, trained on both modalities, is both teachers. Give data=FILE.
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
