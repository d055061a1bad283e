"""Reading the files that users type, and writing ours so that nothing is lost."""
