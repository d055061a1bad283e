"""Where a run's metrics go besides `metrics.jsonl`: TensorBoard, a tracker, or a user's own."""
