"""Programs are written against these names: one may be added, but never removed."""

import importlib

import pytest

SURFACE = {
    "reframe_env": """Answer Call Clip ContextTooLongError CropImage Dialect Episode EpisodeSpec Evidence InputError
        MediaError Message Move ReframeEnv ReframeVectorEnv Refusal Reply Sample SelectFrames Settings
        Source ToolContext View load_dataset tool""",
    "reframe_env.benchmarks": """BENCHMARKS Benchmark Question SUITES expand_names load_benchmark load_benchmarks paper
        suite_means""",
    "reframe_env.strategies": """actions bad_calls boxes calls crops episode_specs samples
        selections texts tool_calls""",
    "reframe_env.testing": "assert_tool_works",
    "reframe_env.wrappers": "FixedShape make_fixed_shape register_with_rllib",
    "reframe_agents": """Adapter Context Mark OraclePolicy Policy RandomPolicy Reply Rollouts Trajectory Turn evaluate
        load_policy""",
    "reframe_agents.checks": "Check assert_model_works check_model",
    "reframe_algos.curation": "Criteria DataSource Verifier curate",
    "reframe_algos": "Algorithm GdGrpo Grpo Loss Mopd OgMopd Recipe Sft Target Tokens load_recipe train",
}


@pytest.mark.parametrize("name", SURFACE)
def test_the_public_names(name):
    module = importlib.import_module(name)
    assert sorted(module.__all__) == SURFACE[name].split()
    assert all(hasattr(module, public) for public in module.__all__)
