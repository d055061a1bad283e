# A baseline: distillation with the gate off. Give data=.../mix.parquet.
extends: paper/og-mopd
out: runs/mopd
algorithm: {name: mopd}
