# A baseline: one GD-GRPO run with both tools. Give data=.../mix.parquet.
extends: paper/image-rl
out: runs/mix-rl
algorithm: {mode: mix}
