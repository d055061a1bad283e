# The model answers with no tool, and learns from its own moving average, which is shown the evidence.
# The base's own image_tokens lose the fine stripes, and then there is nothing to learn. At 64 they survive.
extends: demo/image-rl
questions: 32
algorithm: {name: self-distillation, rollouts: 2}
env: {image_tokens: 64}
