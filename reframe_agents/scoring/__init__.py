"""From turns to log-probabilities: row by row, or over a prefix tree in which nothing is computed twice."""
