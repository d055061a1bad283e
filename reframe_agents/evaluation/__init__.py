"""Accuracy, tool gain and observation dependence."""
