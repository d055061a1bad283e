# The student on one 80 GB card. Its teachers are adapters of its own base, so they take next to no memory.
extends: paper/og-mopd
questions: 28
lora: {rank: 16}
optimizer: {lr: 1.0e-5}
resize: pillow  # which keeps the caches of pixels off the card
device: cuda
