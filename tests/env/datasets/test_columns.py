"""Columns under other names, and evidence in other units."""

import json
import shlex
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

from reframe_algos.curation import DataSource
from reframe_env import InputError, Settings, load_dataset
from reframe_env.files.fingerprint import dataset_fingerprint

OURS = {"question": "Which?", "image": "a.png", "answer": "teal"}
THEIRS = {"Q": "Which?", "Img File": "a.png", "gt": "teal", "other": "pink"}
PAIRS = "question=Q,image=Img File,answer=gt"
BOXES = {
    "boxes_px": [[60, 30, 140, 70]],
    "boxes_xywh_px": [[60, 30, 80, 40]],
    "boxes_1000": [[300, 300, 700, 700]],
    "boxes_unit": [[0.3, 0.3, 0.7, 0.7]],
}


@pytest.fixture(autouse=True)
def picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (200, 100)).save("a.png")


def save(row, suffix="jsonl"):
    frame = pd.DataFrame([row])
    name = f"rows.{suffix}"
    writers = {
        "jsonl": lambda: Path(name).write_text(json.dumps(row)),
        "json": lambda: frame.to_json(name),
        "csv": lambda: frame.to_csv(name, index=False, sep=";"),
        "parquet": lambda: frame.to_parquet(name),
    }
    writers[suffix]()
    return name


def sample(data):
    return load_dataset([data] if isinstance(data, dict) else data)[0]


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "parquet"])
def test_mapped_columns_give_the_sample_of_our_own(suffix):
    name = f"{save(THEIRS | {'bbox': BOXES['boxes_1000']}, suffix)},{PAIRS},boxes_1000=bbox"
    assert sample(name) == sample(OURS | {"boxes_px": BOXES["boxes_px"]})
    assert sample(name).extra == {"other": "pink"}
    assert DataSource(name).anchored().open(Settings())[0] == sample(name)


@pytest.mark.parametrize("suffix", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("names", ["q img gt", "query picture label", "question file_name target"])
def test_the_error_for_an_unknown_layout_has_a_line_that_works(suffix, names):
    name = save(dict(zip(names.split(), OURS.values(), strict=True)), suffix)
    with pytest.raises(InputError, match="Name its columns after the file") as error:
        sample(name)
    [line] = shlex.split(str(error.value).rpartition("like this: ")[2])
    assert sample(line) == sample(OURS)


def test_a_field_may_be_nested_or_put_together():
    row = {"qa": {"Ask": "Which?", "golds": ["teal"]}, "stem": "a", "x": 60, "y": 30, "w": 80}
    pairs = "question=qa.ask,answer=qa.golds.0,image={stem}.png,boxes_xywh_px={x} {y} {w} {h}"
    name = save(row | {"h": 40})
    assert sample(f"{name},{pairs}") == sample(OURS | {"boxes_px": BOXES["boxes_px"]})


def test_a_mapped_column_wins_and_one_may_be_set_aside():
    name = save(OURS | {"fixed": "cyan", "bbox": [1, 1, 9, 9]})
    found = sample(f"{name},answer=fixed,_bbox=bbox")
    assert found.answers == ("cyan",)
    assert found.extra == {"_answer": "teal", "_bbox": [1, 1, 9, 9]}


def test_the_map_is_part_of_the_fingerprint_and_its_order_is_not():
    name = save(THEIRS)
    maps = [PAIRS, "answer=gt,question=Q,image=Img File", PAIRS.replace("gt", "other")]
    first, same, other = (dataset_fingerprint(load_dataset(f"{name},{pairs}")) for pairs in maps)
    assert first == same != other
    Image.new("RGB", (200, 100), "red").save("a.png")
    assert dataset_fingerprint(load_dataset(f"{name},{PAIRS}")) != first


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        (f"{PAIRS},boxes_px=bbx", "no row has the column 'bbx'"),
        ("anwser=gt", "Did you mean 'answer'"),
        ("gt=answer", "Our name comes first: answer=gt"),
        ("answer=gt,answer=other", "given twice"),
        ("answer=", "is not a pair"),
        ("exchanges=all", "together or apart"),
    ],
)
def test_a_slip_in_a_map_is_refused_when_the_file_is_opened(pairs, message):
    with pytest.raises(InputError, match=message):
        load_dataset(f"{save(THEIRS)},{pairs}")


@pytest.mark.parametrize("name", BOXES)
def test_every_unit_gives_the_same_evidence(name):
    found = sample(OURS | dict.fromkeys(BOXES) | {name: BOXES[name]})
    assert found.evidence.original_boxes == ((300, 300, 700, 700),)
    assert found == sample(OURS | {"boxes_px": BOXES["boxes_px"]})
    assert not found.extra


def test_thousandths_come_back_as_given_on_the_image_that_they_are_on():
    Image.new("RGB", (1237, 733)).save("b.png")
    for edge in range(1, 990, 7):
        box = (edge, edge, edge + 10, edge + 10)
        row = OURS | {"image": ["a.png", "b.png"], "boxes_1000": [box], "box_images": [2]}
        assert sample(row).evidence.original_boxes == (box,)


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ({"boxes_unit": BOXES["boxes_px"]}, "from 0 to 1 of"),
        ({"boxes_1000": [[0, 0, 1, 1]]}, "from 0 to 1000 of"),
        ({"boxes_1000": [[0, 0, 1200, 900]]}, "from 0 to 1000 of"),
        ({"boxes_px": BOXES["boxes_unit"]}, "the field of its unit: boxes_xywh_px, boxes_1000"),
        ({"boxes_xywh_px": [[160, 30, 80, 40]]}, r"Give \[x, y, width, height\]"),
        (BOXES, "both boxes_px and boxes_xywh_px"),
        ({"boxes_xywh": BOXES["boxes_xywh_px"]}, ",FIELD=boxes_xywh"),
    ],
)
def test_a_unit_is_never_guessed(boxes, message):
    with pytest.raises(InputError, match=message):
        sample(OURS | boxes)
