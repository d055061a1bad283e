# One GD-GRPO run on both tasks, with the two specialists' budgets together.
extends: demo/image-rl
data: drawn:mix,size=tiny
steps: 120
algorithm: {mode: mix}
