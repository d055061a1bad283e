# The demo's image specialist. `reframe demo` gives it a model, which brings its own prompts and budgets.
data: drawn:image,size=tiny
steps: 60
questions: 8
algorithm: {name: gd-grpo, rollouts: 8, token_divisor: 8}
optimizer: {lr: 1.0e-3, betas: [0.9, 0.98], weight_decay: 0, warmup: 0.08, schedule: cosine}
env: {cache_mb: 128}
device: cpu
