"""Our tools and rewards within other programs. Each module needs the extra of its own name."""
