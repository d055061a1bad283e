"""Episodes and rows as pictures."""
