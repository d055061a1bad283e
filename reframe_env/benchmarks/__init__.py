"""The paper's 14 benchmarks: their files as they are downloaded, and their official metrics."""

from reframe_env.benchmarks import paper
from reframe_env.benchmarks.benchmark import (
    Benchmark,
    benchmark_settings,
    load_benchmark,
    load_benchmarks,
)
from reframe_env.benchmarks.catalog import BENCHMARKS, SUITES, expand_names, suite_means
from reframe_env.benchmarks.question import Question

__all__ = [
    "BENCHMARKS",
    "SUITES",
    "Benchmark",
    "Question",
    "benchmark_settings",
    "expand_names",
    "load_benchmark",
    "load_benchmarks",
    "paper",
    "suite_means",
]
