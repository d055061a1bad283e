"""One file for each algorithm, and the pure functions that they share."""
