"""The real Inspect. It lowers other packages, so `make test-inspect` installs it apart."""

import base64
import importlib
import io

import pytest
from PIL import Image

from reframe_env import Call
from tests.env.integrations.tiles import ELSEWHERE, ON_THE_TILE, SMALL, our_terms, write_rows

inspect_ai = pytest.importorskip("inspect_ai", reason="`make test-inspect` runs this")
pytestmark = pytest.mark.ray  # which runs it where loopback is the only network


def looker(calls):
    """Return a model that makes these calls, and then names the last picture's colour."""
    from inspect_ai.model import ModelOutput, ModelUsage, get_model

    def reply(messages, tools, *_):
        assert [tool.name for tool in tools] == ["crop"]
        turn = sum(message.role == "assistant" for message in messages)
        if turn < len(calls):
            output = ModelOutput.for_tool_call("m", calls[turn].name, calls[turn].arguments)
        else:
            parts = [part for message in messages[1:] for part in message.content]
            url = [part.image for part in parts if getattr(part, "type", "") == "image"][-1]
            picture = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
            colour = "red" if picture.getpixel((5, 5)) == (255, 0, 0) else "white"
            output = ModelOutput.from_content("m", f"\\boxed{{{colour}}}")
        output.usage = ModelUsage()  # or Inspect downloads a tokenizer to count with
        return output

    return get_model("mockllm/model", custom_outputs=reply, memoize=False)


@pytest.mark.parametrize(
    ("calls", "said", "accuracy"),
    [
        ([Call("crop", {"target_image": "one"}), Call("crop", ON_THE_TILE)], "red", 1),
        ([Call("paint", {}), Call("crop", ELSEWHERE)], "white", 0),
        ([Call("crop", ON_THE_TILE)] * 3, "", 0),  # one call too many
    ],
)
def test_inspect_finishes_an_episode_with_our_score(tmp_path, calls, said, accuracy):
    importlib.import_module("reframe_env.integrations.inspect")  # as its entry point does
    data = write_rows(tmp_path)
    [log] = inspect_ai.eval(
        "reframe_env/reframe",
        looker(calls),
        task_args={"data": [data, "encoding=utf-8"], "max_calls": 2, **SMALL},  # as -T gives them
        log_dir=str(tmp_path / "logs"),
        display="none",
    )

    assert log.status == "success", log.error
    [score] = log.samples[0].scores.values()
    ours = our_terms(data, [*calls, f"\\boxed{{{said}}}"], max_calls=2, **SMALL)
    assert (score.answer, score.value, score.metadata["reward"]) == (said, ours["answer"], ours)
    assert log.results.scores[0].metrics["accuracy"].value == accuracy
