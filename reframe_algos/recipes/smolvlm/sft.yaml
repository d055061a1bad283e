# Teaches SmolVLM-256M to call its tools, on a CPU. Give data=FILE.
model: HuggingFaceTB/SmolVLM-256M-Instruct
out: runs/smolvlm/sft
steps: 120
questions: 2
algorithm: {name: sft, other_modes: [mix], jitter: 4, aim_weight: 4, direct_share: 0.25}
env:
  dialect: compact
  prompts: short
  cpu_bfloat16: true
  # The model sees every picture as one 512-pixel tile, so larger views would only be shrunk again.
  image_tokens: 400
  frame_tokens: 400
  crop_tokens: 400
  video_frames: 16
  min_box: [300, 300]
  box_step: 50
  beneficial_coverage: 0.35  # with 16 frames, even a short event covers over a quarter
  context_tokens: 8192
  turn_tokens: 96
lora: {rank: 16}
optimizer: {lr: 1.0e-3, weight_decay: 0}
micro_batch_tokens: 2048
save_every: 20
keep_checkpoints: 1
