# Outcome GRPO, with the image specialist's budget.
extends: demo/image-rl
algorithm: {name: grpo}
