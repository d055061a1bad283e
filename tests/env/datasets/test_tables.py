"""Tables and recipes as people save them, and data that a program holds."""
# ruff: noqa: RUF001

import base64
import csv
import io
import json
import pickle
import unicodedata

import gymnasium as gym
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from reframe_agents import evaluate
from reframe_env import InputError, MediaError, Reply, Settings, load_dataset
from reframe_env.datasets import fields
from reframe_env.datasets.tables import open_table
from tests.helpers import noise, write_video

ROW = {"id": "1", "image": "pics/a.png", "question": "Which?", "answer": "B"}
SPAN = "[start, end]"
BOX = "[x1, y1, x2, y2]"


@pytest.fixture(autouse=True)
def pixels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "pics").mkdir()
    noise(tmp_path / "pics" / "new.png", 20, 10)
    return noise(tmp_path / "pics" / "a.png", 200, 100)


@pytest.fixture
def settings(tmp_path):
    return Settings(cache_dir=str(tmp_path / "cache"))


def save(rows, name="rows.csv", encoding="utf-8", delimiter=","):
    with open(name, "w", encoding=encoding, newline="") as file:  # noqa: PTH123
        if name.endswith(".jsonl"):
            file.writelines(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows)
        elif name.endswith(".json"):
            json.dump(rows, file, ensure_ascii=False, indent=1)
        else:
            writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
            writer.writeheader()
            writer.writerows(rows)
    return name


def asking(*questions):
    return [ROW | {"question": question} for question in (*questions, "What colour is the car?")]


WESTERN = [
    "Café?",
    "What’s on the “big” sign – left…?",
    "Is it 20°C or £5, €3 or ½ kg?",
    "Wie groß ist die „Tür“?",
    "¿Qué señal hay aquí, 1º o 2ª?",
    "Où est le cœur créé à Noël\xa0?",
    "Qual é a direção em São Paulo?",
    "Hvad står der på æblet, på en ø?",
    "Hyvää päivää, Škoda™",
    "Is the naïve façade 3×4 m² or 5 µm?",
    "CAFÉ À L’ÉTÉ",
]
ELSEWHERE = {
    "cp1251": "Какого цвета машина на этой фотографии?",
    "cp1250": "Jaki kolor ma żółta łódź?",
    "cp1253": "Τι χρώμα είναι το αυτοκίνητο;",
    "cp1256": "ما لون السيارة في الصورة؟",
    "cp932": "看板には何と書いてありますか?",
    "gbk": "这辆车是什么颜色?",
    "cp950": "這輛車是什麼顏色?",
    "cp949": "자동차는 무슨 색입니까?",
}
FEW_WORDS = {
    "cp1250": [
        "Jaký je nápis na dveřích?",
        "Jaki kolor ma żółta łódź?",
        "Što piše na kući?",
        "Wałęsa",
        "Ce maşină?",
    ],
    "cp1251": ["да", "Is it я?", "Який колір?"],
    "cp1254": ["Işık hangi renk?", "Ağaç kaç tane?"],
    "cp1255": ["מה צבע המכונית?"],
    "cp1257": ["Kokia spalva yra mašinų?", "Kāda ir krāsa?"],
    "cp874": ["รถสีอะไร"],
    "cp932": ["猫", "犬", "白い車"],
    "gbk": ["狗", "红色?"],
    "mac_roman": ["Café?", "Wie groß ist die Tür?", "What’s on the “big” sign?"],
    "cp850": ["Wie groß ist die Tür?"],
}


@pytest.mark.parametrize(
    "questions", [*([question] for question in WESTERN), WESTERN], ids=lambda q: ascii(q[-1][:12])
)
def test_what_excel_saves_as_windows_1252_simply_loads(questions):
    rows = asking(*questions)
    assert list(load_dataset(save(rows, encoding="cp1252", delimiter=";"))) == list(
        load_dataset(rows)
    )


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.json"])
@pytest.mark.parametrize("encoding", [*ELSEWHERE, "cp1252", "utf-16-le", "utf-16-be", "utf-32"])
def test_an_encoding_is_found_from_a_sentence(name, encoding):
    rows = asking(ELSEWHERE.get(encoding, "Café?"))
    assert list(load_dataset(save(rows, name, encoding))) == list(load_dataset(rows))


@pytest.mark.parametrize(
    ("encoding", "text"), [(key, text) for key, texts in FEW_WORDS.items() for text in texts]
)
def test_a_named_encoding_settles_a_file_of_a_few_words(encoding, text):
    name = save(asking(text), encoding=encoding)
    assert load_dataset(f"{name},encoding={encoding}")[0].question == text
    with pytest.raises(InputError, match="there is no encoding 'base64'"):
        load_dataset(f"{name},encoding=base64")


@pytest.mark.parametrize(
    "columns",
    [
        {"A": "cat", "B": "dog", "answer": None},
        {"A": "cat", "B": "dog", "answer": "dog"},
        {"optoins": ["cat", "dog"]},
        {"candidates": ["cat", "dog"]},
    ],
)
def test_a_question_is_never_asked_without_what_seem_to_be_its_options(columns):
    with pytest.raises(InputError, match=r"option.*or else _"):
        load_dataset([ROW | columns])[0]
    spelled_out = "Which? A. cat B. dog"
    assert load_dataset([ROW | columns | {"question": spelled_out}])[0].question == spelled_out


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_one_stray_byte_does_not_garble_the_rest_of_a_utf8_file(tmp_path, name):
    path = tmp_path / save(asking("Tür?", "Café?", "Où?"), name)
    path.write_bytes(path.read_bytes().replace("ü".encode(), b"\xfc"))
    with pytest.raises(InputError, match="UTF-8"):
        list(load_dataset(name))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_an_encoding_is_found_after_a_megabyte_of_ascii(encoding):
    rows = asking("x" * 10**6, ELSEWHERE["cp1251"])
    assert load_dataset(save(rows, encoding=encoding))[1].question == ELSEWHERE["cp1251"]


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_a_line_that_is_not_in_the_files_encoding_costs_only_its_row(tmp_path, name):
    path = tmp_path / save(asking("Café?", "Tür?"), name)
    path.write_bytes(path.read_bytes().replace("ü".encode(), b"\xfc"))
    samples = load_dataset(f"{name},encoding=utf-8")
    assert samples[0].question == "Café?"
    with pytest.raises(InputError, match=r"line \d is not UTF-8"):
        samples[1]


@pytest.mark.parametrize(
    ("cell", "options"),
    [
        *(
            (cell, ["a cat", "a dog"])
            for cell in [
                "['a cat', 'a dog']",
                "['a cat' 'a dog']",
                "('a cat', 'a dog')",
                '["a cat", "a dog",]',
                "[“a cat”, “a dog”]",
                "[a cat, a dog]",
                '"a cat", "a dog"',
                "a cat; a dog;",
                "a cat | a dog",
                "a cat, a dog",
                "a cat\r\na dog",
                "A. a cat B. a dog",
                "(a) a cat, (b) a dog",
                "A) a cat\nB) a dog",
            ]
        ),
        ("""["it's", 'a "b"', '\\\\frac']""", ["it's", 'a "b"', "\\frac"]),
        ("[007, 1.10]", ["007", "1.10"]),
        ("1,5; 2,5", ["1,5", "2,5"]),
        ("1,000, 2,000", ["1,000", "2,000"]),
        ("Yes, it is; No, it isn't", ["Yes, it is", "No, it isn't"]),
        ("(1, 2), (3, 4)", ["(1, 2)", "(3, 4)"]),
        ("|x|; None", ["|x|", "None"]),
    ],
)
def test_options_in_a_cell(cell, options):
    assert (
        load_dataset(save([ROW | {"options": cell}]))[0]
        == load_dataset([ROW | {"options": options}])[0]
    )


@pytest.mark.parametrize(
    "names", ["A B C", "option_a option_b option_c", "Option1 Option2 Option3"]
)
def test_options_in_columns_of_their_own(names):
    columns = dict(zip(names.split(), ["cat", "007", ""], strict=True))
    listed = load_dataset([ROW | {"options": ["cat", "007"]}])[0]
    assert (
        load_dataset(save([ROW | columns]))[0]
        == load_dataset([ROW | columns | {"qid": "1"}])[0]
        == listed
    )
    assert (
        load_dataset(save([ROW | columns | {"question": listed.question}]))[0].question
        == listed.question
    )
    assert load_dataset([ROW | {"options": {"B": "007", "A": "cat"}}])[0] == listed


@pytest.mark.parametrize(
    ("layout", "cell", "numbers"),
    [
        *(
            (BOX, cell, [[40, 20, 60, 40]])
            for cell in ["40,20,60,40", "40 20 60 40", "(40; 20; 60; 40)", "[[40. 20. 60. 40.]]"]
        ),
        (
            BOX,
            "[array([40, 20, 60, 40], dtype=int32)\n array([1, 2, 3, 4])]",
            [[40, 20, 60, 40], [1, 2, 3, 4]],
        ),
        (BOX, "[[np.float64(40.5), np.int64(20), 60, 4e1]]", [[40.5, 20, 60, 40]]),
        (BOX, "40,20,60,40; 1,2,3,4", [[40, 20, 60, 40], [1, 2, 3, 4]]),
        (BOX, "40,5; 20; 60,25; 40", [[40.5, 20, 60.25, 40]]),
        (BOX, '[["40.5", "20", 60, 40]]', [[40.5, 20, 60, 40]]),
        (BOX, "N/A", []),
        *(
            (SPAN, cell, [[1.5, 2.5]])
            for cell in [
                "[1,5; 2,5]",
                "[[1,5, 2,5]]",
                "1,5-2,5",
                "1,5 2,5",
                "1.5 – 2.5",
                "1.5s to 2.5 s",
                "1.5;2.5",
            ]
        ),
        (SPAN, "[1,5]", [[1, 5]]),
        (SPAN, "1,5; 7", [[1.5, 7]]),
        (SPAN, "3,25; 8,5", [[3.25, 8.5]]),
        (SPAN, "1-2, 4-6", [[1, 2], [4, 6]]),
        (SPAN, "0:05 - 1:00:01,5", [[5, 3601.5]]),
    ],
)
def test_numbers_in_a_cell(layout, cell, numbers):
    assert fields.number_lists({"cell": cell}, "cell", layout) == numbers


@given(
    st.lists(
        st.lists(st.integers(0, 10**5).map(lambda n: n / 100), min_size=2, max_size=2).map(sorted),
        min_size=1,
    )
)
def test_spans_with_decimal_commas_are_never_misread(spans):
    bracketed = "; ".join(f"[{start:g}; {end:g}]" for start, end in spans).replace(".", ",")
    try:
        assert fields.number_lists({"cell": bracketed}, "cell", SPAN) == spans
    except InputError as error:
        assert str(spans)[:60] in str(error)


@given(
    st.text("[]()'\"“,;|.-: \n\\019eAB", max_size=14),
    st.sampled_from(["options", "boxes_px", "image", "spans_s"]),
)
def test_any_cell_gives_a_sample_or_a_message(cell, name):
    try:
        assert load_dataset([ROW | {name: cell}])[0].sources
    except InputError as error:
        assert str(error).startswith("data[0]: ")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"options": "Yes, it is, No, it isn't"}, "a comma may or may not end an item"),
        ({"options": "red, white, and blue"}, "a comma may or may not end an item"),
        ({"options": "1,000,2,000"}, "a comma may or may not end an item"),
        ({"options": "['it's', 'b']"}, "not a list that can be read"),
        ({"options": "A. plan B. x B. y"}, "options has B twice"),
        ({"A": "x", "B": "", "C": "z"}, "option B is empty"),
        ({"boxes_px": "1,200; 30; 1,500; 40"}, r"could mean \[\[1.2, .* or \[\[1200.0, "),
        ({"boxes_px": "40, 20, 60"}, "Give a list of"),
        ({"boxes_px": "[40, 20, 60, 40] and more"}, "Give a list of"),
        (
            {"image": "", "video": "a.mp4", "spans_s": "1,5; 2,5"},
            r"\[\[1.0, 5.0\], \[2.0, 5.0\]\] or \[\[1.5, 2.5\]\]",
        ),
        ({"answer": "\boxed{B}"}, "Double the backslash"),
    ],
)
def test_an_ambiguous_cell_names_its_row_and_its_cause(change, message, tmp_path):
    write_video(tmp_path / "a.mp4", 5)
    with pytest.raises(InputError, match=f"rows.csv, line 2: .*{message}"):
        load_dataset(save([ROW | change]))[0]


@pytest.mark.parametrize(
    "cell",
    [
        "pics/a.png; pics/new.png",
        "pics\\a.png, pics\\new.png",
        '["pics\\a.png", "pics\\new.png"]',
        "['pics\\\\a.png', 'pics\\\\new.png']",
        '"pics\\a.png"\n"pics\\new.png"',
    ],
)
def test_paths_in_a_cell(cell):
    extras = {
        "Boxes (px)": "1 1 9 9; 2 2 8 8",
        "box_images": "1.0, 2.0",
        "video": "NA",
        "extra_answers": "b; Bee, 2",
    }
    clean = {
        "boxes_px": [[1, 1, 9, 9], [2, 2, 8, 8]],
        "box_images": [1, 2],
        "extra_answers": ["b", "Bee, 2"],
    }
    expected = load_dataset([ROW | clean | {"image": ["pics/a.png", "pics/new.png"]}])[0]
    assert (
        load_dataset(save([ROW | extras | {"image": cell}], "rows.txt", "utf-16", "\t"))[0]
        == expected
    )


def test_a_name_is_found_however_its_accents_are_stored_and_is_not_cut(tmp_path):
    name = "café.1, b.png"
    noise(tmp_path / unicodedata.normalize("NFD", name), 8, 8)
    noise(tmp_path / "x.1, b.png", 8, 9)
    first, second = load_dataset([ROW | {"image": name}, ROW | {"image": "x.1, b.png"}])
    assert (first.sources[0].size, second.sources[0].size) == ((8, 8), (8, 9))


@pytest.mark.parametrize("layout", [{}, {"is_video": False}])
def test_a_question_stays_as_typed_and_an_answer_is_composed(layout):
    typed = "Cafe\u0301\xa0?"
    (sample,) = load_dataset(
        save([ROW | layout | {"id": typed, "question": typed, "answer": "Cafe\u0301"}])
    )
    assert (sample.id, sample.question, sample.answers) == (typed, typed, ("Caf\xe9",))


def test_an_answer_finds_the_option_that_looks_the_same_and_no_other():
    def letter(answer, *options):
        return load_dataset([ROW | {"answer": answer, "options": options}])[0].answers[0][-2]

    assert letter("l'e\u0301te\u0301 ?", "x", "L’été\xa0?") == "B"
    assert letter("x2", "x²", "X2") == letter("it's", "it’s", "It's") == "B"
    with pytest.raises(InputError, match="not among the options"):
        letter("102", "10²", "10³")


def test_a_string_is_one_extra_answer_wherever_a_list_could_be_written():
    rows = [ROW | {"extra_answers": "stop; then go"}]
    parquet.write_table(pa.Table.from_pylist(rows), "rows.parquet")
    for data in (rows, save(rows, "rows.jsonl"), save(rows, "rows.json"), "rows.parquet"):
        assert load_dataset(data)[0].answers == ("B", "stop; then go")
    assert pickle.loads(pickle.dumps(load_dataset(save(rows))))[0].answers == (
        "B",
        "stop",
        "then go",
    )


@pytest.mark.parametrize("layout", [{}, {"qid": "7"}])
@pytest.mark.parametrize(
    ("row", "others"),
    [
        ({"answer": "7"}, {"a": 3, "b": 4}),
        ({"answer": "4"}, {"a": 3, "b": 4}),
        ({"answer": "x"}, {"a": [1], "b": {"c": 2}}),
        ({"question": "Which? a - cat, b - dog"}, {"A": "cat", "B": "dog"}),
        ({}, {"images": 3}),
        ({"image": None, "video": "pics"}, {"images": ["pics/a.png"]}),
    ],
)
def test_a_users_own_fields_change_no_sample(layout, row, others):
    assert load_dataset([ROW | layout | row | others])[0] == load_dataset([ROW | layout | row])[0]


def test_options_that_say_so_take_an_answer_in_words():
    for options in ({"option_a": "cat", "option_b": "dog"}, {"options": {"A": "cat", "B": "dog"}}):
        assert load_dataset([ROW | options | {"answer": "dog"}])[0].answers == ("\\boxed{B}",)
    with pytest.raises(InputError, match="options has the keys 1, 2"):
        load_dataset([ROW | {"options": {1: "cat", 2: "dog"}}])[0]


def test_a_json_list_of_paths_may_escape_in_capitals(tmp_path):
    noise(tmp_path / "é.png", 8, 9)
    assert load_dataset(save([ROW | {"image": '["\\u00E9.png"]'}]))[0].sources[0].size == (8, 9)


def test_an_array_in_a_jsonl_file_and_a_fenced_csv_are_read(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps([ROW], indent=1))
    (tmp_path / "a.csv").write_text(f"```csv\n{(tmp_path / save([ROW])).read_text()}```\n")
    (tmp_path / "b.jsonl").write_text(f"```jsonl\n{json.dumps(ROW)}\n```\n")
    assert list(load_dataset("b.jsonl")) == list(load_dataset([ROW]))
    assert list(load_dataset("a.jsonl")) == list(load_dataset("a.csv")) == list(load_dataset([ROW]))


def test_malformed_rows_can_be_kept_so_that_each_is_reported(tmp_path):
    (tmp_path / "a.csv").write_text("question,image\na,b,c\nd,e\n")
    rows = open_table(tmp_path / "a.csv", keep_bad_rows=True)
    assert rows[1][1] == {"question": "d", "image": "e"}
    with pytest.raises(InputError, match="line 2 has more cells"):
        rows[0]


def shown(data, settings):
    env = gym.make(
        "reframe_env:Reframe-v0",
        data=data,
        settings=settings,
        pixels_per_token=1,
        image_tokens=20000,
    )
    return env.reset(options={"index": 0})[0]["originals"]


def test_embedded_images_give_their_pixels(tmp_path, pixels, settings):
    data = (tmp_path / "pics" / "a.png").read_bytes()
    text = base64.b64encode(data).decode()
    for number, cell in enumerate(
        [data, {"bytes": data, "path": "gone.png"}, [{"bytes": None, "path": "pics/a.png"}]]
    ):
        parquet.write_table(pa.Table.from_pylist([ROW | {"image": cell}]), f"{number}.parquet")
        assert np.array_equal(shown(f"{number}.parquet", settings), [pixels])
    for cell in (text, f"data:image/png;base64,{text}"):
        assert np.array_equal(shown(save([ROW | {"image": cell}]), settings), [pixels])
    for cell in (Image.fromarray(pixels), pixels, tmp_path / "pics" / "a.png"):
        assert np.array_equal(shown([ROW | {"image": cell}], settings), [pixels])
    with pytest.raises(MediaError, match=r"data\[0\]: the embedded file"):
        shown([ROW | {"image": b"not a picture"}], settings)


def test_an_embedded_video_is_a_video(tmp_path, settings):
    write_video(tmp_path / "a.mp4", 5)
    row = ROW | {"image": None, "video": {"bytes": (tmp_path / "a.mp4").read_bytes(), "path": None}}
    assert [source.frame for source in load_dataset([row], settings)[0].sources] == [0, 1, 2, 3, 4]


class AlwaysDog:
    def act(self, contexts, *, seeds):
        return [Reply("\\boxed{dog}") for _ in contexts]


def test_a_hugging_face_dataset_is_data(pixels, settings):
    datasets = pytest.importorskip("datasets")
    upside_down = io.BytesIO()
    Image.fromarray(pixels[::-1]).save(upside_down, "PNG")
    columns = {
        "question": ["a?", "b?"],
        "answer": [1, 0],
        "image": [Image.fromarray(pixels), upside_down.getvalue()],
    }
    kinds = {
        "question": datasets.Value("string"),
        "answer": datasets.ClassLabel(names=["cat", "dog"]),
    }
    data = datasets.Dataset.from_dict(
        columns, datasets.Features(kinds | {"image": datasets.Image()})
    )
    data.to_parquet("hub.parquet")

    samples = load_dataset(data, settings)
    assert [sample.answers for sample in samples] == [("dog",), ("cat",)]
    assert (
        list(samples)
        == list(load_dataset("hub.parquet", settings))
        == list(pickle.loads(pickle.dumps(samples)))
    )
    assert np.array_equal(shown(data, settings), [pixels])
    assert evaluate(AlwaysDog(), data, settings=settings)["accuracy"] == 50
    assert np.array_equal(shown(data.select([1]).with_format("numpy"), settings), [pixels[::-1]])
    halved = data.with_transform(
        lambda rows: rows | {"image": [image.crop((0, 0, 100, 100)) for image in rows["image"]]}
    )
    assert np.array_equal(shown(halved, settings), [pixels[:, :100]])
    for wrong, message in [
        (datasets.DatasetDict(test=data), r"like data\['test'\]"),
        (data.to_iterable_dataset(), "not streamed"),
        (data.to_pandas(), "to_dict"),
    ]:
        with pytest.raises(InputError, match=message):
            load_dataset(wrong)


def test_a_list_holds_rows_or_samples(tmp_path):
    sample = load_dataset(save([ROW | {"boxes_px": [[40, 20, 60, 40]]}]))[0]
    row = ROW | {"image": "a.png", "boxes_px": np.array([[40, 20, 60, 40]])}
    assert list(load_dataset([sample, row], media_root="pics")) == [sample, sample]
    assert (
        evaluate(
            AlwaysDog(), [sample, {"question": "?", "images": ["pics/a.png"], "answer": "dog"}]
        )["accuracy"]
        == 50
    )
    for wrong, message in [
        ([], "data has no rows"),
        ([sample, "a.png"], r"data\[1\] is 'a.png'"),
        (ROW, "is a dict"),
    ]:
        with pytest.raises(InputError, match=message):
            load_dataset(wrong)
