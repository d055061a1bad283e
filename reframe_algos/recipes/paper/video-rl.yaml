# The paper's video specialist. Give data=.../video.parquet.
extends: paper/image-rl
out: runs/video-rl
algorithm: {mode: video}
