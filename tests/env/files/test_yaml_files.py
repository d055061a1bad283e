import math

import pytest

from reframe_env import InputError
from reframe_env.files.overrides import read_overrides
from reframe_env.files.yaml_files import read_yaml, yaml_text


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "a.yaml").write_bytes(text.encode(encoding))
        return read_yaml(tmp_path / "a.yaml")

    return read


def test_values_are_read_as_people_mean_them(read):
    text = "a: 1e-6\nb: [1E3, 1_000, .inf, 010, no, 1:30, 2025-01-31]\nout: 1.10\nrun: 007\n"
    assert read(text + "g:\n\xa0\xa0h:\xa0café\n", "cp1252") == {
        "a": 1e-6,
        "b": [1e3, 1000, math.inf, 10, "no", "1:30", "2025-01-31"],
        "out": "1.10",
        "run": "007",
        "g": {"h": "café"},
    }
    assert read_overrides(["a={lr: 1e-6}", "a.b=010"]) == {"a": {"lr": 1e-6, "b": "010"}}


def test_a_section_that_is_commented_out_is_absent_and_null_is_not(read):
    text = "env:\n  # video_frames: 8\nlora: null\neval:\n  data:\n  limit: ''\n"
    assert read(text) == {"lora": None, "eval": {"limit": ""}}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\ndata: “a.csv”", "line 2: “a.csv” has curly quotes"),
        ("a: 1\na: 2", "line 2: found duplicate key"),
        ('a: 1\nb: "End with \\boxed{...}"', r"line 2 has lost the start of \\boxed"),
        ("a:\n\tb: 1", "line 2: .*indent with spaces"),
        ("a: !!python/object/apply:os.getcwd []", "line 1: could not determine a constructor"),
        ("a: " + "[" * 600, "nested too deeply"),
    ],
    ids=["quotes", "twice", "backslash", "tab", "object", "depth"],
)
def test_yaml_that_cannot_be_meant_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_what_is_written_is_read_back_in_order(read):
    keys = {"z": None, "a": {"lr": 1e-6, "none": None, "empty": {}}, "out": "1.10"}
    keys["texts"] = ["1e5", "no", "010", "", "two\nlines of \\boxed{é} ", "2025-01-01"]
    assert list(read(yaml_text(keys)).items()) == list(keys.items())
    assert "1.0e-06" in yaml_text(keys)
