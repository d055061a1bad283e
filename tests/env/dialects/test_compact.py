import pytest
from hypothesis import given

from reframe_env import Call, InputError, ReframeEnv, Settings, ToolContext, strategies, tool
from reframe_env.dialects.registry import load_dialect
from reframe_env.files.yaml_files import yaml_text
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


@pytest.mark.parametrize("text", ["crop", "crop(1,[0", "(1)", "crop(1],[2)"])
def test_a_call_that_cannot_be_read_is_no_call(text):
    assert DIALECT.read(f"<tool_call>{text}</tool_call>").call is None


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("crop(1,[0,0,500,500])", None),
        ("crop(1)", "bad_boxes"),
        ("crop(1,0,0,500,500)", "bad_boxes"),
        ("paint(1)", "unknown_tool"),
    ],
)
def test_the_rules_judge_a_compact_call_as_any_other(text, error):
    env = ReframeEnv([grey_sample()], pictures="views", dialect="compact")
    env.reset(seed=0)
    assert env.step(f"<tool_call>{text}</tool_call>")[-1]["error"] == error


@tool
def echo(context: ToolContext, at: int | None, most: int | None = 5, form: dict | None = None):
    return repr((at, most, form))


@pytest.mark.parametrize("forgiving", [False, True])
@pytest.mark.parametrize(
    "arguments",
    [
        {"at": None},
        {"at": 1, "most": None},
        {"at": 1, "form": {"name": "crop"}},
        {"at": 1, "other": 2},
    ],
)
def test_a_users_tool_gets_what_it_would_get_from_a_json_call(arguments, forgiving):
    def result(**changes):
        env = ReframeEnv([grey_sample()], pictures="views", tools=["crop", echo], **changes)
        env.reset(seed=0)
        env.step(env.task.dialect.write(Call("echo", arguments), env.episode))
        [attempt] = env.episode.attempts
        return attempt.error, attempt.text

    assert result(dialect="compact", forgiving_calls=forgiving) == result(dialect="hermes")


def test_forgiving_mends_the_values_of_a_compact_call():
    dialect = load_dialect(Settings(dialect="compact", forgiving_calls=True))
    call = dialect.read('<tool_call>crop("1",[0,3.2,9,6])</tool_call>').call
    assert call == Call("crop", {"target_image": 1, "bbox_2d": [0, 3, 9, 6]})


@pytest.mark.parametrize("forgiving", [False, True])
def test_another_dialect_refuses_the_guide_that_a_compact_model_was_saved_with(tmp_path, forgiving):
    path = tmp_path / "prompts.yaml"
    path.write_text(yaml_text(dict(DIALECT.prompts)))
    with pytest.raises(InputError, match="a layout that the qwen dialect does not read"):
        load_dialect(Settings(prompts=str(path), forgiving_calls=forgiving))
