"""Between text and the rules: reading a model's turn, and writing what it is shown."""
