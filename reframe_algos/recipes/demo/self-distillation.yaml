# The model answers with no tool, and learns from its own moving average, which is shown the evidence.
extends: demo/image-rl
questions: 32
algorithm: {name: self-distillation, rollouts: 2}
