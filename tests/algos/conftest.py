from tests.algos.small_runs import recipe  # noqa: F401
