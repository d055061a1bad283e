"""Imports all that a run needs, for a server that forks them."""

import torch._dynamo
import torch.distributed.checkpoint  # noqa: F401
from transformers import AutoModelForImageTextToText, AutoProcessor, Qwen3VLProcessor  # noqa: F401

import tests.algos.runs.test_survival  # noqa: F401
