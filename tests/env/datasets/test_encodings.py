"""Tables in the encodings that people save them in."""
# ruff: noqa: RUF001

import pytest

from reframe_env import InputError, load_dataset
from reframe_env.files.text import read_text
from tests.env.datasets.saved import (
    ROW,
    pixels,  # noqa: F401
    save,
)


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


def western_file(folder, text, english_rows):
    lines = ["image,question,answer", f"pics/a.png,{text},yes"]
    lines += ["pics/a.png,What colour is the car?,red"] * english_rows
    (folder / "rows.csv").write_bytes("\r\n".join([*lines, ""]).encode("cp1252"))
    return folder / "rows.csv"


@pytest.mark.parametrize("text", ["café", "Müller", "£5", "€", "½", "it’s", "20°C", "naïve", "cm³"])
def test_one_foreign_word_among_english_is_read_as_windows_1252(tmp_path, text):
    for english_rows in (1, 30):
        assert load_dataset(western_file(tmp_path, text, english_rows))[0].question == text


@pytest.mark.parametrize("text", ["L'hash non è riuscito.", "Pictogramspatiëring"])
def test_a_narrow_lead_over_windows_1252_is_refused(tmp_path, text):
    path = western_file(tmp_path, text, english_rows=0)
    with pytest.raises(InputError, match=r"could be in cp1252 \(Western\) or in cp125"):
        load_dataset(path)
    assert load_dataset(f"{path},encoding=cp1252")[0].question == text


def test_a_few_polish_words_are_read_as_polish(tmp_path):
    text = "image;question;answer\r\na;Co jest na stole?;książka\r\na;Jaki to kolor?;żółty\r\n"
    (tmp_path / "rows.csv").write_bytes(text.encode("cp1250"))
    assert read_text(tmp_path / "rows.csv", 1000) == text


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
