# The demo's student. `reframe demo` gives it a model and teachers.
data: drawn:mix,size=tiny
steps: 60
questions: 64
algorithm: {name: og-mopd, updates_per_batch: 2}
optimizer: {lr: 1.0e-3, betas: [0.9, 0.98], weight_decay: 0, warmup: 0.08, schedule: cosine}
env: {cache_mb: 128}
device: cpu
