# The image specialist on one 80 GB card: LoRA, and an eighth of the paper's batch. Give data=.../image.parquet.
extends: paper/image-rl
questions: 16
lora: {rank: 16}
optimizer: {lr: 1.0e-5}
rollout_batch: 16
resize: pillow  # which keeps the caches of pixels off the card
device: cuda
