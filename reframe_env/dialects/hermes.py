"""JSON calls, as Qwen2.5-VL, Qwen3-VL and most other models write them."""

from reframe_env.dialects.qwen import QwenDialect
from reframe_env.dialects.syntax import JSON


class HermesDialect(QwenDialect):
    """The same tools, prompts and rules as `QwenDialect`, with each call as one JSON object."""

    syntax = JSON
    variants = ("hermes",)
