"""The whole method on a tiny model and drawn tasks."""
