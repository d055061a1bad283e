"""Everything that decides a run, and the shipped recipes."""
