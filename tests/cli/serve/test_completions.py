"""What the official client gets for each kind of request."""

import base64
import json

import openai
import pytest

from reframe_agents import Agent, Reply, load_policy
from reframe_agents.models.segments import num_tokens
from tests.cli.serve.servers import (
    SETTINGS,
    Echo,
    body,
    embedded,
    image_bytes,
    linked,
    picture,
    served,
    user,
)
from tests.helpers import write_video

CROP = {"tool": "crop", "box_px": [0, 0, 100, 50], "image": 1}


@pytest.fixture(scope="module")
def policy(checkpoints):
    return load_policy(checkpoints["qwen3_5"], settings=SETTINGS, device="cpu")


@pytest.fixture(scope="module")
def echo(policy):
    return Echo(policy.chat)


@pytest.fixture(scope="module")
def server(echo):
    with served(echo) as running:
        yield running


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "clip.mp4"
    write_video(path, 29)
    return path


def test_the_one_model_is_listed_and_answers_under_any_label(server):
    assert [model.id for model in server.client.models.list()] == ["my/agent"]
    assert server.client.models.retrieve("my/agent").owned_by == "reframe"
    with pytest.raises(openai.NotFoundError, match="my/agent"):
        server.client.models.retrieve("other")
    assert server.ask().model == "my/agent"


def test_the_content_is_the_answer_and_the_looks_are_beside_it(server):
    completion = server.ask("Größe?")
    openai.types.chat.ChatCompletion.model_validate(completion.to_dict())
    [choice] = completion.choices
    assert (choice.message.content, choice.finish_reason) == ("Größe?", "stop")
    assert choice.message.looks == [CROP]
    assert choice.message.tool_calls is None
    assert choice.message.reasoning_content.endswith("</tool_call>\n\\boxed{Größe?}")


def test_a_stream_adds_up_to_the_whole_reply(server):
    whole = server.ask(n=2)
    fields = {"n": 2, "stream_options": {"include_usage": True}}
    messages = [user(picture(), "What is it?")]
    with server.client.chat.completions.stream(model="a", messages=messages, **fields) as stream:
        streamed = stream.get_final_completion()
    assert streamed.usage == whole.usage
    for found, expected in zip(streamed.choices, whole.choices, strict=True):
        assert (found.index, found.finish_reason) == (expected.index, "stop")
        for name in ("role", "content", "looks", "reasoning_content"):
            assert getattr(found.message, name) == getattr(expected.message, name)


def test_a_stream_is_server_sent_events_and_has_usage_only_if_asked(server):
    connection = server.connect()
    connection.request("POST", "/v1/chat/completions", body(stream=True))
    response = connection.getresponse()
    assert response.getheader("content-type").startswith("text/event-stream")
    *events, done, rest = response.read().decode().split("\n\n")
    assert (done, rest) == ("data: [DONE]", "")
    for event in events:
        chunk = openai.types.chat.ChatCompletionChunk.model_validate_json(event[len("data: ") :])
        assert chunk.usage is None and len(chunk.choices) == 1


def test_a_video_is_a_data_url_too(server, video):
    message = server.ask("When?", embedded(video.read_bytes(), "video_url")).choices[0].message
    assert message.content == "When?"
    assert [(look["tool"], look["time_s"]) for look in message.looks] == [
        ("select", pytest.approx(0.16)),
        ("select", pytest.approx(0.32)),
    ]


@pytest.mark.parametrize("kind", ["JPEG", "WEBP", "GIF", "TIFF"])
def test_a_picture_is_known_by_its_contents_however_a_client_spells_it(server, kind):
    data = image_bytes(kind=kind)
    url = embedded(data)["image_url"]["url"]
    spellings = [
        {"type": "image_url", "image_url": url},
        {"type": "image_url", "image_url": {"url": url.rstrip("="), "detail": "low"}},
        {"type": "file", "file": {"filename": "a", "file_data": url}},
        linked(f"data:;base64,{base64.encodebytes(data).decode()}"),
        linked(f"data:image/png;charset=utf-8;base64,{base64.urlsafe_b64encode(data).decode()}"),
        linked(url.replace("+", "%2B")),
    ]
    for part in spellings:
        assert server.ask("What?", part).choices[0].message.looks == [CROP]


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
def test_max_tokens_binds_the_answer_alone(server, policy, field):
    question = "one two three four"
    ids = policy.chat.text.spell(question)
    enough = server.ask(question, **{field: len(ids)})
    assert (enough.choices[0].message.content, enough.choices[0].finish_reason) == (
        question,
        "stop",
    )
    assert enough.choices[0].message.looks == [CROP]
    assert enough.usage.completion_tokens > 2 * len(ids)
    [cut] = server.ask(question, **{field: 2}).choices
    assert (cut.message.content, cut.finish_reason) == (policy.chat.text.decode(ids[:2]), "length")


def test_a_stop_string_ends_the_answer_and_no_call(server):
    [choice] = server.ask("one, two; three", stop=["\n", ";", ",", ""]).choices
    assert (choice.message.content, choice.finish_reason) == ("one", "stop")
    assert choice.message.looks == [CROP]
    assert server.answer("one, two", stop=" ") == "one,"


def test_usage_counts_every_turn(server, policy):
    turns = Agent(Echo(policy.chat), **dict(SETTINGS)).ask(image_bytes(), "Why?").trajectory.turns
    usage = server.ask("Why?").usage
    assert len(turns) == 2
    assert usage.prompt_tokens == sum(num_tokens(turn.context) for turn in turns)
    assert usage.completion_tokens == sum(len(turn.ids) for turn in turns)
    assert usage.total_tokens == usage.prompt_tokens + usage.completion_tokens
    answer_tokens = usage.completion_tokens - usage.completion_tokens_details.reasoning_tokens
    assert answer_tokens == len(policy.chat.text.spell("Why?"))


def test_a_policy_without_a_tokenizer_gives_no_usage_and_is_cut_by_words():
    with served(Echo()) as server:
        completion = server.ask("one two three", max_tokens=2)
    assert (completion.usage, completion.choices[0].message.content) == (None, "one two")


def test_an_unmarked_answer_is_empty_and_the_reply_is_beside_it():
    class Rambler:
        def act(self, contexts, *, seeds):
            return [Reply("Perhaps A, or", "length") for _ in contexts]

    with served(Rambler()) as server:
        [choice] = server.ask().choices
    assert (choice.message.content, choice.finish_reason) == ("", "length")
    assert choice.message.reasoning_content == "Perhaps A, or"


@pytest.mark.parametrize(
    ("messages", "question", "sizes"),
    [
        ([user("Which?", picture(0, (64, 32)), picture(1, (32, 64)))], "Which?", [64, 32]),
        (
            [user("Which?\nA.", picture(0, (64, 32)), "B.", picture(1, (32, 64)))],
            "Which?\nA.\n[Image 1]\nB.\n[Image 2]",
            [64, 32],
        ),
        (
            [{"role": "system", "content": "In euros."}, user(picture(), "Total?")],
            "In euros.\n\nTotal?",
            [200],
        ),
        (
            [
                {"role": "developer", "content": "Be brief."},
                user(picture(), "Total?"),
                {"role": "assistant", "content": "9.50", "looks": [CROP]},
                {"role": "user", "content": "And the date?"},
            ],
            "Be brief.\n\nUser: Total?\n\nAssistant: 9.50\n\nUser: And the date?",
            [200],
        ),
    ],
)
def test_a_conversation_is_one_question_about_all_its_pictures(
    server, echo, messages, question, sizes
):
    [look] = server.chat(messages).choices[0].message.looks
    sample = echo.episodes[-1].sample
    assert (sample.question, [source.size[0] for source in sample.sources]) == (question, sizes)
    assert look["image"] == len(sizes)


def test_fields_that_change_nothing_are_accepted(server):
    harmless = {"temperature": 0, "top_p": 0.9, "presence_penalty": 0, "tools": [], "user": "me"}
    harmless |= {"response_format": {"type": "text"}, "logprobs": False, "stop": None, "n": None}
    assert server.answer("Why?", **harmless, extra_body={"media_io_kwargs": {}}) == "Why?"


@pytest.mark.parametrize(
    "field",
    [
        {"temperature": 0.7},
        {"tools": [{"type": "function", "function": {"name": "search"}}]},
        {"functions": [{"name": "search"}]},
        {"response_format": {"type": "json_object"}},
        {"logprobs": True},
        {"logit_bias": {"5": 1}},
        {"presence_penalty": 1},
        {"frequency_penalty": 1},
        {"modalities": ["text", "audio"]},
        {"n": 0},
        {"n": 17},
        {"max_tokens": 0},
        {"seed": "soon"},
    ],
    ids=str,
)
def test_a_field_that_cannot_be_honoured_is_refused_by_name(server, field):
    with pytest.raises(openai.BadRequestError) as caught:
        server.ask(**field)
    assert [caught.value.param] == list(field)
    assert caught.value.param in caught.value.body["message"]


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ([], "messages is wrong"),
        ([user("Hello")], "Add a part of type image_url"),
        ([user(picture(), " ")], "no question"),
        ([user(picture(), "A?"), {"role": "assistant", "content": "It is"}], "not the user's"),
        ([{"role": "tool", "content": "9"}], r"messages\[0\].role"),
        ([user({"type": "input_audio"}, "A?")], r"messages\[0\].content\[0\].type"),
        ([user({"type": "image_url"}, "A?")], "needs the field image_url"),
        ([user("A?", linked("data:image/png;base64,é!"))], r"content\[1\] is not base64"),
        ([user("A?", embedded(b"%PDF-1.7"))], r"content\[1\] is not an image or a video"),
        ([user("A?", embedded(b""))], r"content\[1\] is not an image or a video"),
        ([user("A?", embedded(image_bytes()[:9000]))], r"content\[1\] cannot be read"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_bad_messages_get_a_400_that_names_the_place(server, messages, words, stream):
    with pytest.raises(openai.BadRequestError, match=words) as caught:
        server.chat(messages, stream=stream)
    assert "reframe-serve" not in str(caught.value)


def test_a_video_comes_alone(server, video):
    with pytest.raises(openai.BadRequestError, match=r"content\[1\] is a video"):
        server.ask("A?", picture(), embedded(video.read_bytes(), "video_url"))


def test_a_question_beyond_the_context_has_openais_code(echo):
    with (
        served(echo, SETTINGS.replace(context_tokens=20)) as server,
        pytest.raises(openai.BadRequestError) as caught,
    ):
        server.ask()
    assert caught.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("request_body", "method", "path", "status"),
    [
        ("{", "POST", "/v1/chat/completions", 400),
        ("[]", "POST", "/v1/chat/completions", 400),
        ("[" * 5000, "POST", "/v1/chat/completions", 400),
        (b"\xff", "POST", "/v1/chat/completions", 400),
        (json.dumps({"messages": "\ud800"}), "POST", "/v1/chat/completions", 400),
        (None, "GET", "/v1/chat/completions", 405),
        ("{}", "POST", "/v1/embeddings", 404),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_every_error_has_openais_shape(server, request_body, method, path, status):
    found, content = server.send(request_body, method=method, path=path)
    assert found == status
    assert content["error"].keys() == {"message", "type", "param", "code"}
    assert content["error"]["type"] == "invalid_request_error"


def test_a_real_model_replies_as_it_does_to_agent_ask(policy, video):
    agent = Agent(policy, **dict(SETTINGS))
    media = [(image_bytes(), "image_url"), (video.read_bytes(), "video_url")]
    expected = [agent.ask(data, "What?").reply for data, _ in media]
    with served(policy) as server:
        completions = [server.ask("What?", embedded(data, kind)) for data, kind in media]
    assert [c.choices[0].message.reasoning_content for c in completions] == expected
    assert expected[0] != expected[1]


def test_a_sampling_server_follows_the_seed_and_varies_without_one(checkpoints):
    policy = load_policy(checkpoints["qwen3_5"], settings=SETTINGS, device="cpu", temperature=1)
    with served(policy, temperature=1) as server:

        def replies(**fields):
            return [choice.message.reasoning_content for choice in server.ask(**fields).choices]

        seeded = replies(seed=7, n=2, temperature=1)
        assert replies(seed=7) == seeded[:1]
        assert len({*seeded, *replies(seed=8), *replies(), *replies()}) == 5
        for field in ({"temperature": 0}, {"top_p": 0.5}):
            with pytest.raises(openai.BadRequestError):
                replies(**field)
