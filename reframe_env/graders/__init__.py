"""Graders say how right an answer is, from 0 to 1. `env.grader` chooses one by name."""
