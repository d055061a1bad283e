"""Episodes of sixteen calls, to every kind of tool."""

from dataclasses import replace

from reframe_env import EpisodeSpec, Evidence, load_dataset
from tests.helpers import IMAGES, SMALL, crop, select
from tests.own_tools import call

OWN = [f"tests.own_tools:{name}" for name in ("size", "invert", "broken", "page")]
DEEP = SMALL.replace(max_calls=16, zoom_frames=2, tools=["crop", "select", "rotate", "zoom", *OWN])
BRIEF = load_dataset("drawn:brief,size=tiny", DEEP)[0]
PAGED = replace(IMAGES[1], evidence=Evidence("crop", "beneficial"), extra={"page": 3})

IMAGE_TURNS = [
    call("rotate", target_image=1, degrees=90),
    call("invert", target_image=2),
    call("broken"),
    crop(0, 0, 500, 500, target=3),
    *(crop(10 * n, 0, 700, 600, target=2) for n in range(10)),
    call("size", target_image=5),
    call("size", target_image="five"),
    "\\boxed{A}",
]
VIDEO_TURNS = [
    select(1, 2),
    *(call("zoom", start_s=3 * n, end_s=3 * n + 6) for n in range(12)),
    call("rotate", target_image=4, degrees=180),
    crop(0, 0, 500, 500, target=28),
    call("invert", target_image=29),
    "\\boxed{A}",
]


def deep_plays():
    return [
        (EpisodeSpec(IMAGES[0]), IMAGE_TURNS),
        (EpisodeSpec(IMAGES[0], drop_original=True), IMAGE_TURNS),
        (EpisodeSpec(BRIEF), VIDEO_TURNS),
        (EpisodeSpec(PAGED, drop_original=True), [call("page", number=3), "\\boxed{A}"]),
    ]
