"""Reframe's task: answer a question about an image or a video in steps. This loads no torch."""

import gymnasium

from reframe_env.datasets import load_dataset
from reframe_env.dialects.base import Dialect
from reframe_env.dialects.hermes import HermesDialect
from reframe_env.dialects.messages import Clip, Message
from reframe_env.dialects.qwen import QwenDialect
from reframe_env.dialects.rivals.coders import DeepEyesV2, Thyme
from reframe_env.dialects.rivals.zoomers import DeepEyes, PixelReasoner
from reframe_env.env import ReframeEnv
from reframe_env.errors import ContextTooLongError, InputError, MediaError
from reframe_env.rules.actions import Answer, Move, Reply
from reframe_env.rules.attempt import Call, Refusal
from reframe_env.rules.sample import Evidence, Sample
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode, EpisodeSpec
from reframe_env.rules.view import Source, View
from reframe_env.tools.crop import CropImage
from reframe_env.tools.function import ToolContext, tool
from reframe_env.tools.select import SelectFrames
from reframe_env.vector import ReframeVectorEnv

__all__ = [
    "Answer",
    "Call",
    "Clip",
    "ContextTooLongError",
    "CropImage",
    "DeepEyes",
    "DeepEyesV2",
    "Dialect",
    "Episode",
    "EpisodeSpec",
    "Evidence",
    "HermesDialect",
    "InputError",
    "MediaError",
    "Message",
    "Move",
    "PixelReasoner",
    "QwenDialect",
    "ReframeEnv",
    "ReframeVectorEnv",
    "Refusal",
    "Reply",
    "Sample",
    "SelectFrames",
    "Settings",
    "Source",
    "Thyme",
    "ToolContext",
    "View",
    "load_dataset",
    "tool",
]

gymnasium.register(
    "Reframe-v0", "reframe_env:ReframeEnv", vector_entry_point="reframe_env:ReframeVectorEnv"
)
