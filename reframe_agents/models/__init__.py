"""Vision-language models: their prompt tokens, vision features and weights."""
