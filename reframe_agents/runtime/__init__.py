"""What training, evaluation and curation share when they run: Ray, progress and seeds."""
