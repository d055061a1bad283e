# GD-GRPO on the warmed-up adapter, which brings its prompts and budgets with it. Give data=FILE.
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
