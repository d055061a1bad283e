# Teaches SmolVLM-256M to find a line on a page and to read it from a crop, on a CPU.
# Give data=FILE, whose rows have boxes. docs/training.md explains the choices.
model: HuggingFaceTB/SmolVLM-256M-Instruct
out: runs/smolvlm/documents
questions: 8
group_by_media: true
env:
  dialect: compact
  prompts: short
  cpu_bfloat16: true
  # The model stretches every picture to one 512-pixel tile. This keeps a tall page that wide.
  image_tokens: 1024
  crop_tokens: 1024
  # A crop is a band across the page, so that it holds a value together with its label.
  min_box: [1000, 300]
  box_step: 50
  beneficial_coverage: 0.5
  max_calls: 1
  context_tokens: 8192
  turn_tokens: 96
lora: {rank: 16}
optimizer: {name: muon, weight_decay: 0, warmup: 0.03, schedule: linear}
eval: {holdout: 60, every: 1000}
rollout_batch: 32
micro_batch_tokens: 4096
save_every: 25
keep_checkpoints: 1
trajectories_every: 50
stages:
  # Aiming needs many passes and no crop, so each page is encoded once.
  - name: aim
    epochs: 3
    algorithm: {name: sft, jitter: 6, aim_weight: 8, direct_share: 0.2, answer_after_calls: false}
    optimizer: {lr: 2.5e-3}
  - name: read
    epochs: 1
    algorithm: {name: sft, jitter: 6, aim_weight: 3, direct_share: 0.5}
    optimizer: {lr: 1.0e-3}
