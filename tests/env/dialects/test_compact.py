import pytest
from hypothesis import given

from reframe_env import Call, ReframeEnv, Settings, strategies
from reframe_env.dialects.registry import load_dialect
from tests.transcripts import grey_sample

DIALECT = load_dialect(Settings(dialect="compact"))


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ("crop(1,[0,3,9,6])", Call("crop", {"target_image": 1, "bbox_2d": [0, 3, 9, 6]})),
        (
            "crop(2,null,[[0,3,9,6]])",
            Call("crop", {"target_image": 2, "bboxes_2d": [[0, 3, 9, 6]]}),
        ),
        ("select([3,4])", Call("select", {"target_frames": [3, 4]})),
    ],
)
def test_a_call_is_its_values_in_the_schemas_order(text, call):
    assert DIALECT.write(call) == f"<tool_call>{text}</tool_call>"
    assert DIALECT.read(f"<tool_call>\n{text.replace(',', ', ')} </tool_call>").call == call


@given(strategies.crops() | strategies.selections())
def test_what_is_written_reads_back(action):
    assert DIALECT.read(DIALECT.write(action.as_call())).call == action.as_call()


@pytest.mark.parametrize("text", ["crop", "crop(1,[0", "(1)", "crop(1,2,3,4)", "crop(1],[2)"])
def test_a_call_that_cannot_be_read_is_no_call(text):
    assert DIALECT.read(f"<tool_call>{text}</tool_call>").call is None


@pytest.mark.parametrize(
    ("text", "error"),
    [("crop(1,[0,0,500,500])", None), ("crop(1)", "bad_boxes"), ("paint(1)", "unknown_tool")],
)
def test_the_rules_judge_a_compact_call_as_any_other(text, error):
    env = ReframeEnv([grey_sample()], pictures="views", dialect="compact")
    env.reset(seed=0)
    assert env.step(f"<tool_call>{text}</tool_call>")[-1]["error"] == error
