"""The modules whose `__all__` is public."""

PUBLIC_MODULES = (
    "reframe_env",
    "reframe_env.benchmarks",
    "reframe_env.integrations.trl",
    "reframe_env.strategies",
    "reframe_env.testing",
    "reframe_env.wrappers",
    "reframe_agents",
    "reframe_agents.checks",
    "reframe_algos",
    "reframe_algos.curation",
    "reframe_algos.demo",
)
