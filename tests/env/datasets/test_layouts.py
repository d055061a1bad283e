"""Rows as other trainers and datasets lay them out."""

import io
import json
import pickle
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from reframe_env import InputError, load_dataset
from reframe_env.files.fingerprint import dataset_fingerprint

A, B, C = (200, 100), (120, 90), (64, 64)
ASKED = "Which colour?"


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, size in zip("abc", (A, B, C), strict=True):
        Image.new("RGB", size).save(f"{name}.png")


def embedded(size):
    file = io.BytesIO()
    Image.new("RGB", size).save(file, "PNG")
    return {"bytes": file.getvalue(), "path": None}


def turns(*texts, keys=("role", "content"), roles=("user", "assistant")):
    return [dict(zip(keys, (roles[n % 2], text), strict=True)) for n, text in enumerate(texts)]


def llava(*texts):
    return turns(*texts, keys=("from", "value"), roles=("human", "gpt"))


def verl(asked, truth="teal", **others):
    row = {"prompt": turns(asked), "images": ["a.png"], "reward_model": {"ground_truth": truth}}
    return row | others


def save(rows, suffix="jsonl"):
    name = f"rows.{suffix}"
    if suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(rows), name)
    elif suffix == "csv":
        pd.DataFrame(rows).to_csv(name, index=False)
    else:
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return name


def read(data):
    return [
        (sample.question, sample.answers, [source.size for source in sample.sources])
        for sample in load_dataset(data)
    ]


TEXT = {"type": "text", "text": ASKED}
LAYOUTS = {
    "verl": verl(f"<image>\n{ASKED}", data_source="walls", extra_info={"index": 0}),
    "verl's objects": verl(f"<image>{ASKED}", images=[{"image": "a.png", "max_pixels": 99}]),
    "EasyR1": {"problem": f"<image>{ASKED}", "images": ["a.png"], "answer": "teal"},
    "R1-V": {"problem": ASKED, "image": "a.png", "solution": "<answer> teal </answer>"},
    "Video-R1": {"problem": ASKED, "data_type": "image", "path": "./a.png", "solution": "teal"},
    "ms-swift": {"messages": turns(f"<image>{ASKED}", "teal"), "images": ["a.png"]},
    "ms-swift's GRPO": {"messages": turns(ASKED), "images": "a.png", "solution": r"\boxed{teal}"},
    "ms-swift's query": {"query": f"<img>a.png</img>{ASKED}", "response": "teal"},
    "ShareGPT": {"conversation": [{"human": ASKED, "assistant": "teal"}], "image": "a.png"},
    "TRL": {
        "messages": turns([{"type": "image"}, TEXT], [{"type": "text", "text": "teal"}]),
        "images": ["a.png"],
    },
    "TRL's completion": {
        "prompt": turns(ASKED),
        "completion": [{"role": "assistant", "content": "teal"}],
        "image": "a.png",
    },
    "OpenAI": {
        "messages": turns([TEXT, {"type": "image_url", "image_url": {"url": "a.png"}}]),
        "answer": "teal",
    },
    "LLaVA": {"id": "7", "image": "a.png", "conversations": llava(f"{ASKED}\n<image>", "teal")},
    "DocVQA": {"questionId": 7, "question": ASKED, "image": "a.png", "answers": ["teal"]},
    "VQAv2": {"question": ASKED, "image": "a.png", "answers": [{"answer": "teal", "id": 1}] * 2},
    "MMMU": {"question": f"<image 1> {ASKED}", "image_1": "a.png", "image_2": None}
    | {"options": "[]", "answer": "teal"},
}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv", None])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_sample_from_any_table(layout, suffix):
    rows = [LAYOUTS[layout]]
    assert read(save(rows, suffix) if suffix else rows) == [(ASKED, ("teal",), [A])]


def test_a_row_of_ours_is_left_as_it_is_whatever_else_it_has():
    row = {"question": "Is <image> a tag?", "image": "a.png", "answer": "<answer>yes</answer>"}
    others = {"prompt": turns("No"), "answers": ["no"], "solution": "no", "question_id": 9}
    [sample] = load_dataset([row | others])
    assert (sample.id, sample.question, *sample.answers) == ("1", row["question"], row["answer"])
    assert sample.extra == others


@pytest.mark.parametrize(
    ("asked", "count", "question"),
    [
        ("<image><image>What differs?", 2, "What differs?"),
        ("<image>\nWhat differs?", 2, "What differs?"),
        ("Is <image> like<image>?", 2, "Is image 1 like image 2?"),
        ("Old: <image>\nNew: <image>\nWhy?", 2, "Old: image 1\nNew: image 2\nWhy?"),
        ("A hint.\n<image>\nWhy?", 1, "A hint.\nWhy?"),
        ("A hint.<image>\nWhy?", 1, "A hint.\nWhy?"),
        ("A hint.<image>Why?", 1, "A hint. Why?"),
        ("What is in <image>?", 1, "What is in image 1?"),
        ("<image 1> shows what?", 1, "image 1 shows what?"),
        ("<|vision_start|><|image_pad|><|vision_end|>Why?", 1, "Why?"),
    ],
)
def test_a_placeholder_goes_unless_the_text_refers_to_it(asked, count, question):
    row = verl(asked, images=["a.png", "b.png"][:count])
    assert read([row]) == [(question, ("teal",), [A, B][:count])]


@pytest.mark.parametrize(
    ("asked", "question"),
    [
        (r"Find x. Think step by step. Put the final answer in \boxed{}.", "Find x."),
        ("Which?\nA. 3\nB. 4 Please put your answer in <answer> tags.", "Which?\nA. 3\nB. 4"),
        ("Use <think> ... </think> first, i.e., <think>here</think>.\nWhy?", "Why?"),
        ("Why?\nCall **zoom_tool** if needed. Format: <tool_call>...</tool_call> ", "Why?"),
        ("Which?\nA. Top\nB. The first You must use <think> tags.", "Which?\nA. Top\nB. The first"),
        ("Which?\nA. B\nB. C Please think step by step.", "Which?\nA. B\nB. C"),
        ("Find xPlease think step by step.", "Find x"),
        (r"Why? Put a single word or phrase in \boxed{}.", "Why?"),
        (r"Look. Put the last word in \boxed{}.", r"Look. Put the last word in \boxed{}."),
        (r"Give the area in \boxed{}.", r"Give the area in \boxed{}."),
        ("What is the first step?\nUse one word.", "What is the first step?\nUse one word."),
    ],
)
def test_instructions_on_format_go_and_take_nothing_with_them(asked, question):
    assert load_dataset([verl(asked)])[0].question == question


def test_instructions_that_cannot_be_taken_out_are_refused_with_two_ways_on():
    asked = "Name the bird within <answer> tags."
    name = save([verl(asked, extra_info={"question": "Name the bird."})])
    with pytest.raises(InputError, match=r"asks for <answer>.*question=COLUMN.*instructions=keep"):
        read(name)
    assert read(f"{name},instructions=keep")[0][0] == asked
    assert read(f"{name},question=extra_info.question") == [("Name the bird.", ("teal",), [A])]


@pytest.mark.parametrize(
    ("system", "kept"),
    [
        ("You are a helpful assistant. Be brief.", ""),
        ("You are a helpful AI.\nName the tool:\n- saw\n- axe", "Name the tool:\n- saw\n- axe\n\n"),
        ("Give the price in euros within <answer> </answer> tags.", "Give the price in euros.\n\n"),
        ("Answer with a single word.", "Answer with a single word.\n\n"),
        ("Count red cars, like ```3```", "Count red cars, like ```3```\n\n"),
        ("Zoom where you must.\n<tools>{}</tools>", ""),
        ("You are an expert. Prices are in euros. Use <answer> tags.", "Prices are in euros.\n\n"),
    ],
)
def test_a_system_turn_gives_the_question_what_it_says_of_the_task(system, kept):
    row = verl(ASKED, prompt=[{"role": "system", "content": system}, *turns(ASKED)])
    [sample] = load_dataset([row])
    assert (sample.question, sample.extra["system"]) == (kept + ASKED, system)
    assert read(f"{save([row])},instructions=keep")[0][0] == f"{system}\n\n{ASKED}"


@pytest.mark.parametrize(
    ("truth", "answers"),
    [
        (r"<think>Not \boxed{2}.</think><answer>\boxed{3}</answer>", ("3",)),
        ("<think>Hm.</think>\nteal", ("teal",)),
        ("It has fur.\nThe answer is B.", ("B",)),
        ("6 / 2 = 3\n#### 3", ("3",)),
        ("# Menu\n#### Drinks", ("# Menu\n#### Drinks",)),
        ("[1, 2]", ("[1, 2]",)),
        ('{"from": "Rome"}', ('{"from": "Rome"}',)),
        (0, ("0",)),
        (["cyan", "teal", "teal", "unanswerable", ""], ("teal", "cyan")),
        (["teal", *["unanswerable"] * 3], ("unanswerable", "teal")),
        ([""] * 10, ()),
    ],
)
def test_an_answer_loses_its_wrapping_and_the_commonest_comes_first(truth, answers):
    assert load_dataset([verl(ASKED, truth)])[0].answers == answers


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_every_exchange_is_a_question_that_knows_those_before_it(suffix):
    rows = [
        {"id": "x", "image": "a.png", "conversations": llava("<image>\nWho?", "Ann", "Age?", "9")},
        {"id": "y", "image": "b.png", "conversations": llava("<image>\nWhy?", "Rain")},
    ]
    name = save(rows, suffix)
    samples = pickle.loads(pickle.dumps(load_dataset(name)))
    assert [sample.id for sample in samples] == ["x-1", "x-2", "y"]
    assert read(name) == [
        ("Who?", ("Ann",), [A]),
        ("Earlier question: Who?\nIts answer: Ann\n\nAge?", ("9",), [A]),
        ("Why?", ("Rain",), [B]),
    ]
    assert read(f"{name},exchanges=apart")[1] == ("Age?", ("9",), [A])


def test_a_picture_is_not_shown_before_its_turn():
    messages = turns("<image>Who?", "Ann", "And in <image>?", "Bo")
    first, second = read([{"messages": messages, "images": ["a.png", "b.png"]}])
    assert (first[2], second[2]) == ([A], [A, B])
    assert second[0].endswith("And in image 2?")


def test_with_an_answer_beside_it_a_conversation_is_one_question():
    row = {"messages": turns("Who?", "Ann", "Age?"), "image": "a.png", "solution": "9"}
    old = {"query": "Age?", "response": "9", "history": [["Who?", "Ann"]], "image": "a.png"}
    expected = ("Earlier question: Who?\nIts answer: Ann\n\nAge?", ("9",), [A])
    assert read([row, old]) == [expected] * 2


def test_a_bad_conversation_costs_only_its_own_row():
    good = {"image": "a.png", "messages": turns("Who?", "Ann", "Age?", "9")}
    samples = load_dataset([good | {"messages": [{"role": "x", "content": ""}]}, good])
    assert [sample.answers for sample in samples[1:]] == [("Ann",), ("9",)]
    with pytest.raises(InputError, match=r"data\[0\]: messages has a turn from 'x'"):
        samples[0]


def test_embedded_pictures_are_read_from_columns_and_from_parts():
    parts = [{"type": "image", "index": 1}, {"type": "image", "index": 0}, TEXT]
    row = {"messages": turns(parts, [TEXT]), "images": [embedded(A), embedded(B)]}
    assert read(save([row], "parquet"))[0][2] == [B, A]
    parts = [{"type": "image", "image": embedded(C)}, TEXT]
    assert read(save([{"messages": turns(parts, [TEXT])}], "parquet"))[0][2] == [C]


@pytest.mark.parametrize(
    "row",
    [
        {"problem": f"<video>{ASKED}", "videos": [["a.png", "a.png"]]},
        {"prompt": turns(f"<video>{ASKED}"), "videos": [{"video": ["a.png"] * 2, "fps": 2}]},
        {"conversations": llava(f"<image>\n{ASKED}"), "video": ["a.png", "a.png"]},
        {"messages": turns([{"type": "video", "video": ["a.png", "a.png"]}, TEXT])},
    ],
)
def test_a_video_is_found_wherever_a_layout_keeps_it(row):
    [sample] = load_dataset([row])
    assert (sample.question, sample.modality, len(sample.sources)) == (ASKED, "video", 2)


def test_mmmus_pictures_keep_their_order_and_its_explanations_are_not_shown():
    row = {
        "question": "Which is like <image 3>?",
        "options": "['<image 1>', 'neither']",
        "explanation": "See <image 2>.",
        "answer": "A",
    }
    row |= {"image_1": embedded(A), "image_2": embedded(B), "image_3": embedded(C), "image_4": None}
    rows = [row, row | {"options": "[]", "answer": "['1/2', '0.5']"}, row | {"answer": "?"}]
    choice, free, hidden = read(save(rows, "parquet"))
    assert choice == ("Which is like image 2?\nA. image 1\nB. neither", (r"\boxed{A}",), [A, C])
    assert (free[1], hidden[1]) == (("1/2", "0.5"), ())


def test_a_question_that_is_only_a_picture_is_asked_with_its_options():
    row = {"question": "<image 1>", "options": "['up', 'down']", "image_1": "a.png", "answer": "B"}
    assert read([row]) == [("image 1\nA. up\nB. down", (r"\boxed{B}",), [A])]


def test_verls_prompt_is_asked_and_not_the_bare_copy_beside_it():
    asked = "Which?\nA. up\nB. down"
    name = save([verl(f"<image>{asked}", "B", question="Which?")])
    assert read(name) == [(asked, ("B",), [A])]
    assert read(f"{name},question=question")[0][0] == "Which?"


@pytest.mark.parametrize("options", [["up", "down"], ["A. up", "B. down"]])
def test_options_that_a_prompt_lists_are_not_added_again(options):
    row = verl("Which?\n(A) up\n(B) down\nBe brief.", "B", options=options)
    assert read([row]) == [("Which?\nBe brief.\nA. up\nB. down", (r"\boxed{B}",), [A])]


def test_an_annotators_answer_is_kept_whole():
    row = LAYOUTS["DocVQA"] | {"answers": ["the answer is no", "Answer: 4"]}
    assert load_dataset([row])[0].answers == ("the answer is no", "Answer: 4")


def test_a_column_called_system_is_a_turn_only_beside_a_conversation():
    rows = [LAYOUTS[layout] | {"system": "Kidneys"} for layout in ("DocVQA", "LLaVA")]
    assert [found[0] for found in read(rows)] == [ASKED, f"Kidneys\n\n{ASKED}"]


def test_textvqas_own_json_finds_its_pictures_by_id():
    Path("train_images").mkdir()
    Image.new("RGB", C).save("train_images/f00.jpg")
    row = {"question": ASKED, "question_id": 5, "image_id": "f00", "flickr_original_url": ""}
    Path("val.json").write_text(json.dumps({"data": [row | {"answers": ["a", "b", "b"]}]}))
    [sample] = load_dataset("val.json")
    assert (sample.id, sample.answers, sample.sources[0].size) == ("5", ("b", "a"), C)
    assert sample.extra["answers"] == ["a", "b", "b"]


def test_a_test_split_with_no_answers_keeps_its_ids():
    [sample] = load_dataset([LAYOUTS["DocVQA"] | {"answers": None}])
    assert (sample.id, sample.answers) == ("7", ())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (verl("<image><image>Why?"), "for a picture that it lacks"),
        (verl("<image 2> Why?"), "for a picture that it lacks"),
        (verl("<image>"), "asks nothing"),
        (verl("<audio>Why?"), "has <audio>"),
        (verl("Why?", [10, 10, 40, 40]), "no text or list of accepted texts"),
        (verl("Why?", {"target": ["a"]}), r"answer=reward_model\.ground_truth\.KEY"),
        (verl("Why?", r"\boxed{1} or \boxed{2}"), "several boxed answers"),
        (verl("Why?", "<think>Hm"), "no answer within them"),
        (verl("Why?", extra_info={"bbox": [1, 1, 9, 9]}), ",FIELD=extra_info.bbox"),
        (verl("Why?", images=["https://localhost/a.png"]), "URLs are never opened"),
        (verl("Why?", image="b.png"), "pictures in both image and images"),
        (verl("Why?", images=None), "neither image nor video"),
        (verl("Why?", videos=[["a.png"]]), "both image and video"),
        (verl("Why?", images=None, videos=["a.mp4", "b.mp4"]), "2 videos"),
        (verl("Why?", images=None, videos=[{"video": "a.mp4", "video_end": 3}]), "Cut the clip"),
        (verl([{"type": "audio", "audio": "a.wav"}, TEXT]), "cannot be shown"),
        ({"messages": turns("Why?", "<tool_call>x</tool_call>")}, "another agent's tool calls"),
        ({"messages": turns("Why?", "No"), "label": False}, "its reply is a bad one"),
        ({"prompt": "Why?", "completion": "No", "label": "False"}, "its reply is a bad one"),
        (verl("Look. Give the last word in <answer> tags."), "asks for <answer>"),
        ({"messages": "Why?"}, "is no conversation"),
        ({"query": "Why?", "image": "a.png", "label": ["7"]}, ",answer=label"),
    ],
)
def test_what_cannot_be_read_rightly_is_refused_with_the_fix(row, message):
    with pytest.raises(InputError, match=message):
        read([row])


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_the_fingerprint_covers_the_media_of_any_layout(suffix):
    name = save([LAYOUTS["OpenAI"]], suffix)
    before = dataset_fingerprint(load_dataset(name))
    Image.new("RGB", A, "red").save("a.png")
    assert dataset_fingerprint(load_dataset(name)) != before


KEYS = st.sampled_from(["role", "content", "type", "text", "image", "video", "index", "answer"])
WORDS = st.sampled_from(["user", "assistant", "image", "video", "a.png", "<image>", "Why?", ""])
VALUES = st.recursive(
    WORDS | st.none() | st.integers(0, 2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
COLUMNS = st.sampled_from(["images", "videos", "video", "answers", "solution", "system", "image_1"])


@given(VALUES, VALUES, st.dictionaries(COLUMNS, VALUES, max_size=3))
def test_any_conversation_gives_samples_or_a_message(asked, reply, others):
    try:
        found = read([{"messages": turns(asked, reply), "images": ["a.png"]} | others])
    except InputError as error:
        assert str(error).startswith("data[0]")
    else:
        assert all(question and sizes for question, _, sizes in found)
