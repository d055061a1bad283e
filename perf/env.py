"""The vector environment against Pillow, rollout by rollout.

Both make eight rollouts with a crop each on a 4K photograph.
"""

import random
import tempfile
from pathlib import Path

import gymnasium as gym
import harness
import numpy as np
from PIL import Image, ImageOps

from reframe_env import CropImage, Sample, Settings
from reframe_env.media.images import probe_image
from reframe_env.rules.geometry import fit, to_pixels

ROLLOUTS = 8
SETTINGS = Settings(cache_mb=256)


def crops(number: int) -> list[CropImage]:
    """Return a round's boxes, from 15% to 45% of each side."""
    rng = random.Random(number)
    corners = [(rng.randint(0, 550), rng.randint(0, 550)) for _ in range(ROLLOUTS)]
    return [
        CropImage(1, (x, y, x + rng.randint(150, 450), y + rng.randint(150, 450)))
        for x, y in corners
    ]


def pillow_rollout(path: Path, crop: CropImage) -> list[np.ndarray]:
    """The baseline opens the file once for both of a rollout's pictures."""
    with Image.open(path) as image:
        regions = (
            (image, SETTINGS.image_tokens),
            (image.crop(to_pixels(crop.bbox_2d, image.size)), SETTINGS.crop_tokens),
        )
        sizes = [fit(*region.size, budget=budget, floor=3, unit=32) for region, budget in regions]
        return [
            np.asarray(r.resize(size, Image.Resampling.LANCZOS))
            for (r, _), size in zip(regions, sizes, strict=True)
        ]


def main() -> None:
    parser = harness.parser(__doc__, repeats=9)
    parser.add_argument(
        "--photos",
        type=Path,
        nargs="+",
        help="photographs to cut to 4K, in place of synthetic ones",
    )
    arguments = harness.start(parser)
    size = (640, 360) if arguments.quick else (3840, 2160)
    with tempfile.TemporaryDirectory() as scratch:
        paths = [
            Path(scratch, f"{number}.jpg") for number in range(arguments.repeats + 1)
        ]  # a new file each round
        for number, path in enumerate(paths):
            if arguments.photos:
                ImageOps.fit(
                    Image.open(arguments.photos[number % len(arguments.photos)]).convert("RGB"),
                    size,
                ).save(path, quality=90)
            else:
                harness.write_photo(path, size, number)
        envs = {
            name: gym.make_vec("reframe_env:Reframe-v0", ROLLOUTS, settings=SETTINGS, device=device)
            for name, device in (("torch", arguments.device), ("numpy", None))
        }
        pictures = {}

        def ours(name: str, number: int) -> None:
            envs[name].reset(
                options={"sample": Sample("q", "?", (), (probe_image(paths[number], SETTINGS),))}
            )
            seen = envs[name].step(crops(number))[0]
            pictures[name] = [
                picture
                for pair in zip(seen["originals"], seen["returned"], strict=True)
                for (picture,) in pair
            ]

        def baseline(number: int) -> None:
            pictures["pillow"] = [
                picture for crop in crops(number) for picture in pillow_rollout(paths[number], crop)
            ]

        contenders = {
            "torch": lambda n: ours("torch", n),
            "numpy": lambda n: ours("numpy", n),
            "pillow": baseline,
        }
        seconds = harness.interleave(contenders, arguments.repeats)

    pairs = zip(pictures["torch"], pictures["pillow"], strict=True)
    results = {
        "speedup": seconds["pillow"] / seconds["torch"],
        "speedup_without_torch": seconds["pillow"] / seconds["numpy"],
        "levels_from_pillow": max(
            int(np.abs(a.cpu().numpy().astype(np.int16) - b).max()) for a, b in pairs
        ),
        "seconds": seconds,
    }
    harness.report(arguments, results)


if __name__ == "__main__":
    main()
