# A baseline: outcome GRPO, which is GD-GRPO with neither its shaping nor its dropout. Give data=.../image.parquet.
extends: paper/image-rl
out: runs/grpo
algorithm: {shaping: false, drop_probability: 0}
