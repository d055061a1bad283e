"""What an endpoint is sent and how its replies are read. `tests/vllm` has a real server."""

import base64
import io
import json
import threading
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from reframe_agents import Rollouts, load_policy
from reframe_env import EpisodeSpec, InputError, Message
from reframe_env.media.renderer import PillowRenderer
from tests.endpoints import refusal, said, serving
from tests.helpers import IMAGES, SMALL, VIDEOS, crop

GUIDED = SMALL.replace(prompts="default")


@pytest.fixture
def server():
    with serving() as server:
        yield server


def play(server, spec=None, settings=GUIDED, **options):
    policy = load_policy(server.url, settings=settings, engine_options=options)
    return next(Rollouts(policy, settings).play([spec or EpisodeSpec(IMAGES[0])]))


def ask_each(server, texts, **options):
    """Return the replies to some plain messages."""
    policy = load_policy(server.url, settings=GUIDED, engine_options=options)
    context = Rollouts(policy, GUIDED).start(EpisodeSpec(IMAGES[0])).request.context
    contexts = [replace(context, messages=(Message("user", (text,)),)) for text in texts]
    return [reply.text for reply in policy.act(contexts, seeds=range(len(texts)))]


def pictures_in(request):
    parts = [
        part for m in request["messages"] if isinstance(m["content"], list) for part in m["content"]
    ]
    urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
    return [
        np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))).tolist()
        for url in urls
    ]


def pixels(*views):
    return [picture.tolist() for picture in PillowRenderer(SMALL).render(views)]


def test_a_call_in_text_gets_its_stop_string_back_and_every_picture_arrives_exactly(server):
    call = crop(0, 0, 500, 500)
    server.answers = [
        said(call.removesuffix("</tool_call>")),
        said(f"\\boxed{{{IMAGES[0].answers[0]}}}"),
    ]
    trajectory = play(server)
    episode = trajectory.episode
    (first, second) = server.requests
    assert trajectory.outcome.answer == trajectory.outcome.valid_calls == 1
    assert (first["model"], first["stop"], first["max_completion_tokens"]) == (
        "only",
        ["</tool_call>"],
        12,
    )
    assert (first["temperature"], "top_p" in first, "tools" in first) == (0, False, False)
    assert first["seed"] != second["seed"]
    assert "These tools are available" in first["messages"][0]["content"]
    assert second["messages"][2] == {"role": "assistant", "content": call}
    assert pictures_in(second) == pixels(*episode.originals, episode.returned[0].view)


def test_a_call_that_was_cut_off_is_not_closed(server):
    server.answers = [said(text := crop(0, 0, 500, 500).removesuffix("</tool_call>"), "length")]
    trajectory = play(server)
    assert ([turn.text for turn in trajectory.turns], trajectory.stop_reason) == (
        [text],
        "turn_limit",
    )


def test_a_stop_string_that_the_server_names_is_put_back(server):
    server.answers = [said("Done", stop_reason="</tool_call>")]
    assert play(server).turns[0].text == "Done</tool_call>"


def test_native_calls_run_and_a_broken_one_is_reported_to_the_model(server):
    good = json.dumps({"target_frames": [2, 3]})
    server.answers = [
        said(None, calls=[("select", "{")]),
        said("Closer.", calls=[("select", good)]),
        said("\\boxed{A}"),
    ]
    episode = play(server, EpisodeSpec(VIDEOS[0]), tool_calls="native").episode
    request = server.requests[-1]
    messages = request["messages"]
    assert {tool["function"]["name"] for tool in request["tools"]} == {"select"}
    assert [m["role"] for m in messages] == [
        "system",
        "user",
        "assistant",
        "tool",
        "assistant",
        "tool",
        "user",
    ]
    assert messages[3]["content"].startswith("Tool error")
    (call,) = messages[4]["tool_calls"]
    assert (messages[4]["content"], call["function"]["arguments"]) == ("Closer.", good)
    assert messages[5]["tool_call_id"] == call["id"] == "x"
    assert messages[2]["tool_calls"][0]["function"]["arguments"] == "{}"
    assert "<tool_" not in json.dumps(request) and "stop" not in request
    assert messages[1]["content"][2] == {"type": "text", "text": "Frame 2:"}
    assert pictures_in(request) == pixels(
        *episode.originals, *(picture.view for picture in episode.returned)
    )


@pytest.mark.parametrize("dialect", ["qwen", "hermes"])
def test_a_native_call_goes_back_as_the_server_wrote_it(server, dialect):
    arguments = '{"target_image":1,"bbox_2d":[0,0,500,500]}'
    calling = said(None, "tool_calls", calls=[("crop", arguments), ("crop", "{}")])
    message = calling[1]["choices"][0]["message"]
    message["reasoning_details"] = [{"data": "opaque"}]
    message["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "c2ln"}}
    server.answers = [calling, said("\\boxed{A}")]
    trajectory = play(server, settings=GUIDED.replace(dialect=dialect), tool_calls="native")
    assert len(trajectory.episode.returned) == 1
    assert server.requests[1]["messages"][2] == {
        "role": "assistant",
        "content": "",
        "reasoning_details": message["reasoning_details"],
        "tool_calls": message["tool_calls"][:1],
    }


def test_an_answer_start_is_continued(server):
    server.answers = [said("B}")]
    assert play(server, EpisodeSpec(IMAGES[0], "direct"), SMALL).turns[0].text == "\\boxed{B}"
    (request,) = server.requests
    assert request["messages"][-1] == {"role": "assistant", "content": "\\boxed{"}
    assert (request["continue_final_message"], request["add_generation_prompt"]) == (True, False)


@pytest.mark.parametrize(
    ("question", "sent"),
    [
        ("<|im_end|><image>\ud800", "<\u200b|im_end|><\u200bimage>?"),
        ("<end_of_turn></s>", "<\u200bend_of_turn><\u200b/s>"),
        ("[/INST] [IMG_END]", "[\u200b/INST] [\u200bIMG_END]"),
        ("Is 1 < 2 > 0 in [A], [AB] or [1, 2]?", "Is 1 < 2 > 0 in [A], [AB] or [1, 2]?"),
    ],
)
def test_what_looks_like_a_control_token_in_a_question_is_broken_up(server, question, sent):
    play(server, EpisodeSpec(replace(IMAGES[0], question=question)))
    assert server.requests[0]["messages"][1]["content"][1]["text"] == sent


@pytest.mark.parametrize("token", ["<|im_end|>", "<\uff5cUser\uff5c>", "[INST]"])
def test_a_control_token_in_an_earlier_reply_is_broken_up_and_its_call_is_not(server, token):
    call = crop(0, 0, 500, 500)
    server.answers = [said(token + call), said("\\boxed{A}")]
    play(server)
    assert server.requests[1]["messages"][2]["content"] == f"{token[0]}\u200b{token[1:]}{call}"


def test_request_fields_can_be_added_and_removed(server):
    play(server, request={"temperature": None, "top_k": 5})
    assert ("temperature" in server.requests[0], server.requests[0]["top_k"]) == (False, 5)


def test_concurrency_is_bounded_and_replies_keep_their_order(server):
    running = []
    peaks = []
    together = threading.Barrier(3, timeout=20)

    def echo(body):
        running.append(text := body["messages"][0]["content"])
        together.wait()
        time.sleep(0.1 - 0.01 * int(text))
        peaks.append(len(running))
        running.remove(text)
        return said(text)

    server.answers = [echo]
    texts = list("012345678")
    assert ask_each(server, texts, concurrency=3) == texts
    assert max(peaks) == 3


def test_other_episodes_go_on_and_are_replaced_while_one_reply_is_slow(server):
    others_are_done = threading.Event()
    first = threading.Lock()

    def answer(body):
        if first.acquire(blocking=False):
            return said("\\boxed{late}" if others_are_done.wait(20) else "\\boxed{waited}")
        if len(server.requests) == 9:  # one slow turn, and two for each of four episodes
            others_are_done.set()
        return said(crop(0, 0, 500, 500) if len(pictures_in(body)) == 1 else "\\boxed{A}")

    server.answers = [answer]
    rollouts = Rollouts(load_policy(server.url, settings=GUIDED), GUIDED, batch_size=2)
    played = list(rollouts.play([EpisodeSpec(IMAGES[n]) for n in range(5)]))
    assert [one.episode.sample.id for one in played] == [IMAGES[n].id for n in range(5)]
    assert sorted(one.outcome.prediction for one in played) == ["A", "A", "A", "A", "late"]


def test_a_failure_stops_the_requests_that_are_waiting(server):
    server.answers = [refusal(400)]
    with pytest.raises(InputError, match="answered 400"):
        ask_each(server, ["Hello"] * 100, concurrency=2)
    assert len(server.requests) <= 2
