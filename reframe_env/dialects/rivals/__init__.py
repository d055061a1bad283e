"""The four agents that the paper compares itself with, each in its own syntax, under our budgets."""
