"""The whole method on a tiny model and drawn tasks."""

from reframe_algos.demo.base import SETTINGS, pretrain
from reframe_algos.demo.neglect import plant_neglect

__all__ = ["SETTINGS", "plant_neglect", "pretrain"]
