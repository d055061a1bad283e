"""From turns to log-probabilities: row by row, or over a prefix tree."""
