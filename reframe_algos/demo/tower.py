"""Pretraining the tiny vision tower: a throwaway linear head says what each token shows."""

import random
from collections.abc import Callable

import numpy as np
import torch
from torch.nn import functional

from reframe_agents.models.model import Model
from reframe_algos.demo.corpus import Corpus, rough_call
from reframe_env import Episode, EpisodeSpec, View
from reframe_env.datasets.drawn import BOX_STEP
from reframe_env.media.scenes import COLOURS, DIRECTIONS, scene
from reframe_env.rules.geometry import GRID
from reframe_env.rules.tools import preview

STEPS = 500
_SCENES = 1500
_LR = 8e-3
_FEATURE_PENALTY = 0.05
_VIEWS_PER_STEP = {8: 48, 16: 64, 32: 16}  # by their side in pixels: frames, close-ups and images
_PLACES = GRID // BOX_STEP
# Colour or none, stripes, x, y and frame.
_CLASSES = (len(COLOURS) + 1, len(DIRECTIONS), _PLACES, _PLACES, 8)
_WEIGHTS = (1.0, 2.0, 0.5, 0.5, 0.5)
_UNKNOWN = -100


def pretrain_tower(
    model: Model, corpus: Corpus, rng: random.Random, report: Callable[[float], None]
) -> None:
    pools = {
        side: (
            torch.from_numpy(np.array(model.vision.renderer.render(views)))[:, None],
            torch.tensor(list(map(_labels, views))),
        )
        for side, views in _views(corpus, rng).items()
    }
    head = torch.nn.Linear(model.adapter.decoder.config.hidden_size, sum(_CLASSES))
    tower = torch.nn.ModuleList(model.adapter.tower).requires_grad_(True)
    optimizer = torch.optim.AdamW(
        [*tower.parameters(), *head.parameters()], weight_decay=0.05, fused=True
    )
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, _LR, STEPS, pct_start=0.1, cycle_momentum=False
    )
    for _ in range(STEPS):
        chosen = {
            side: torch.randint(len(pools[side][0]), (count,))
            for side, count in _VIEWS_PER_STEP.items()
        }
        features = torch.cat(
            model.adapter.encode([p for side, rows in chosen.items() for p in pools[side][0][rows]])
        )[:, 0]
        labels = torch.cat([pools[side][1][rows].flatten(0, 1) for side, rows in chosen.items()])
        loss = _FEATURE_PENALTY * features.square().mean()
        for logits, targets, weight in zip(
            head(features).split(_CLASSES, -1), labels.T, _WEIGHTS, strict=True
        ):
            loss = loss + weight * functional.cross_entropy(logits, targets, ignore_index=_UNKNOWN)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        report(loss.item())
    tower.requires_grad_(False)


def _views(corpus: Corpus, rng: random.Random) -> dict[int, list[View]]:
    views: dict[int, list[View]] = {side: [] for side in _VIEWS_PER_STEP}
    settings = corpus.settings.replace(tools=None)  # close-ups come from the paper's tools
    for modality in ["image"] * _SCENES + ["video"] * (_SCENES // 2):
        episodes = [Episode(EpisodeSpec(sample), settings) for sample in corpus.new_scene(modality)]
        close_ups = [
            p.view
            for episode in episodes
            for p in preview(episode, rough_call(episode.sample, rng)).pictures
        ]
        for view in dict.fromkeys([*episodes[0].originals, *close_ups]):
            if view.size[0] == view.size[1]:
                views[view.size[0]].append(view)
    return views


def _labels(view: View) -> list[tuple[int, ...]]:
    """Return each token's labels, from the tile under its centre."""
    (left, top, right, bottom) = view.pixel_box
    frame = view.source.frame
    grid = view.size[0] // 8
    tiles = [tile for tile in scene(view.source.location).tiles if (frame or 0) + 1 in tile.frames]
    labels = []
    for row, column in np.ndindex(grid, grid):
        x = left + (column + 0.5) / grid * (right - left)
        y = top + (row + 0.5) / grid * (bottom - top)
        label = [len(COLOURS), _UNKNOWN, _UNKNOWN, _UNKNOWN]
        for tile in tiles:
            x1, y1, x2, y2 = tile.box_px
            if x1 <= x <= x2 and y1 <= y <= y2:
                label[:2] = list(COLOURS).index(tile.colour), list(DIRECTIONS).index(tile.direction)
                if grid > 2:  # the whole image, in which there is somewhere to point
                    label[2:] = (
                        int((x1 + x2) / 2 / right * _PLACES),
                        int((y1 + y2) / 2 / bottom * _PLACES),
                    )
        labels.append((*label, frame if frame is not None and grid == 1 else _UNKNOWN))
    return labels
