"""The four agents that the paper compares itself with, in their own syntax, under our budgets."""
