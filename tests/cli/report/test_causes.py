"""The cause that a wrong answer is given."""

from dataclasses import replace

import pytest

from reframe_cli.report.causes import cause_of
from reframe_env import Evidence
from tests.cli.report.runs import IMAGES, WRONG, play
from tests.deep import BRIEF, DEEP, PAGED
from tests.helpers import crop, select
from tests.own_tools import call

TIGHT = (100, 100, 200, 200)
WIDENED = (50, 50, 250, 250)
BOXED = replace(
    IMAGES[0], evidence=Evidence("crop", "beneficial", (WIDENED,), (TIGHT,), box_images=(1,))
)
ONLY_WIDENED = replace(IMAGES[0], evidence=Evidence("crop", "beneficial", (WIDENED,)))
UNMARKED = replace(IMAGES[0], evidence=Evidence())
FRAMED = replace(
    BRIEF, evidence=Evidence("select", "beneficial", frames=(2, 3, 4), original_frames=(3,))
)
((START_S, END_S),) = BRIEF.evidence.spans_s
TURN = call("rotate", target_image=1, degrees=180)
ELSEWHERE = crop(600, 600, 900, 900)


@pytest.mark.parametrize(
    ("sample", "calls", "cause"),
    [
        (BOXED, [], "never_looked"),
        (BOXED, [crop(*WIDENED)], "misread"),
        (BOXED, [ELSEWHERE], "wrong_place"),
        (BOXED, [crop(50, 50, 150, 250)], "wrong_place"),  # half of it
        (BOXED, [ELSEWHERE, crop(*WIDENED)], "misread"),
        (BOXED, [crop(9, 9, 0, 0)], "failed_calls"),
        (BOXED, [TURN], "untraced"),  # though a turned picture holds all the evidence
        (BOXED, [TURN, ELSEWHERE], "wrong_place"),
        (BOXED, [TURN, crop(750, 750, 950, 950, target=2)], "misread"),
        (BOXED, [call("size", target_image=1)], "untraced"),
        (ONLY_WIDENED, [crop(*WIDENED)], "misread"),
        (UNMARKED, [ELSEWHERE], "no_evidence"),
        (UNMARKED, [], "never_looked"),
        (PAGED, [call("page", number=3)], "misread"),
        (PAGED, [call("page", number=2)], "wrong_place"),
        (FRAMED, [select(3)], "misread"),
        (FRAMED, [select(1, 2)], "wrong_place"),
        (BRIEF, [call("zoom", start_s=START_S, end_s=END_S)], "misread"),
        (BRIEF, [select(BRIEF.evidence.original_frames[0])], "wrong_place"),  # only the nearest
    ],
)
def test_a_wrong_answer_is_put_down_to_where_it_looked(sample, calls, cause):
    assert cause_of(play(sample, *calls, WRONG, settings=DEEP).episode) == cause


def test_no_answer_and_no_tools_are_not_faults_of_aim():
    assert cause_of(play(BOXED, crop(*WIDENED), "It is A").episode) == "bad_format"
    assert cause_of(play(BOXED, WRONG, settings=DEEP.replace(tools=[])).episode) == "no_tools"
