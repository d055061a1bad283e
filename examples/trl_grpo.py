"""TRL's GRPOTrainer learns to crop, with our tools and shaped reward.

pip install ".[trl]" && python examples/trl_grpo.py Qwen/Qwen3.5-2B questions.jsonl
"""

import sys

from trl import GRPOConfig, GRPOTrainer

from reframe_env.integrations.trl import grpo_arguments


def make_trainer(model, data, **changes):
    options = {
        "output_dir": "runs/trl",
        "max_completion_length": 4096,  # TRL counts the returned pictures' tokens too
        "max_tool_calling_iterations": 3,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    ours = grpo_arguments(data, max_calls=3, crop_tokens=256)
    return GRPOTrainer(model, args=GRPOConfig(**options | changes), **ours)


if __name__ == "__main__":
    make_trainer(*sys.argv[1:3]).train()
