"""What a row's fields mean: its answers, its options and its evidence."""

import json

import numpy as np
import pytest
from PIL import Image

from reframe_env import InputError, load_dataset
from reframe_env.media.images import read_image
from reframe_env.rules.geometry import to_pixels
from tests.env.datasets.saved import save

ROW = {"image": "a.png", "question": "Which?", "answer": "B"}
VIDEO = {"video": ["a.png", "a.png"], "question": "When?", "answer": "now"}


@pytest.fixture(autouse=True)
def picture(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (200, 100)).save("a.png")


def sample(row):
    return load_dataset([row])[0]


@pytest.mark.parametrize(
    ("row", "name"),
    [
        (ROW | {"bbox": [10, 10, 40, 40]}, "boxes_px"),
        (ROW | {"qid": 1, "Bounding Boxes": "[[10, 10, 40, 40]]"}, "boxes_px"),
        (ROW | {"is_video": False, "region": "10 10 40 40"}, "boxes_px"),
        (ROW | {"box": {"x": 1, "y": 1, "w": 9, "h": 9}}, "boxes_px"),
        (ROW | {"xmin": "1", "ymin": "1", "xmax": "9", "ymax": "9"}, "boxes_px"),
        (VIDEO | {"relevant_windows": [[1, 2]]}, "spans_s"),
        (VIDEO | {"timestamp": "0:05 - 0:09"}, "spans_s"),
        (VIDEO | {"start_time": 1, "end_time": 2.5}, "spans_s"),
    ],
)
def test_misnamed_evidence_is_refused_with_the_name_to_use(row, name):
    with pytest.raises(InputError, match=f"seems to hold evidence in .*the field {name}"):
        sample(row)


@pytest.mark.parametrize(
    "row",
    [
        ROW | {"region": "Europe", "box": 7, "timestamp": "2025-01-31", "bbox": None},
        ROW | {"_bbox": [10, 10, 40, 40], "scores": [1, 2, 3, 4]},
        ROW | {"boxes_px": None, "predicted_box": [10, 10, 40, 40]},
        VIDEO | {"timestamp": "2025-01-31 10:30:00", "time": "10:30"},
    ],
)
def test_other_columns_are_no_evidence(row):
    assert sample(row).evidence.applicability == "unannotated"


def test_a_repeated_box_counts_once_on_each_image():
    box = [10, 10, 60, 50]
    once = sample(ROW | {"boxes_px": [box]})
    assert sample(ROW | {"boxes_px": [box, box, [10, 11, 60.5, 50]]}) == once
    two = {"image": ["a.png"] * 2, "boxes_px": [box] * 3, "box_images": [1, 2, 1]}
    assert sample(ROW | two).evidence.box_images == (1, 2)


@pytest.mark.parametrize("layout", [{}, {"qid": "1"}, {"qid": "1", "is_video": False}])
def test_every_listed_answer_counts(layout):
    row = ROW | layout | {"answer": ["cat", "kitten", "cat"]}
    assert sample(row).answers == ("cat", "kitten")


def test_a_csv_holds_a_list_of_answers_as_pandas_writes_it(tmp_path):
    lines = ["image,question,answer,extra_answers", "a.png,?,\"['cat', 'kitten']\",NA"]
    (tmp_path / "a.csv").write_text("\n".join(lines))
    assert load_dataset("a.csv")[0].answers == ("cat", "kitten")


def test_a_qid_alone_does_not_make_a_row_the_papers():
    assert sample(ROW | {"qid": "1"}).grader == sample(ROW).grader == "standard"


@pytest.mark.parametrize(
    ("others", "letter"), [(["A"] * 5, "A"), (["cat"] * 5, "B"), (["A"] * 5 + ["cat"], None)]
)
def test_options_that_are_letters_follow_the_files_other_rows(others, letter):
    rows = [ROW | {"options": ["cat", "dog"], "answer": answer} for answer in others]
    samples = load_dataset([ROW | {"options": ["B", "A"], "answer": "A"}, *rows])
    if letter:
        assert samples[0].answers == (f"\\boxed{{{letter}}}",)
    else:
        with pytest.raises(InputError, match="could mean A or B"):
            samples[0]


def test_option_columns_may_count_from_zero_and_may_have_no_gap():
    listed = sample(ROW | {"options": ["3", "4", "5"]})
    assert sample(ROW | {"option_0": 3, "option_1": 4, "option_2": 5, "answer": 4.0}) == listed
    for names in ("option_a option_b option_d", "choice_2 choice_3", "a b d"):
        with pytest.raises(InputError, match="without a gap"):
            sample(ROW | dict.fromkeys(names.split(), "x"))


@pytest.mark.parametrize("name", ["question", "answer"])
@pytest.mark.parametrize(
    "tex", [r"\theta", r"2 \times 3", r"\frac{a}{b}", r"$\nu$", r"a \neq b", r"\rho", r"\tan(x)"]
)
def test_tex_with_single_backslashes_in_json_is_refused(name, tex):
    with pytest.raises(InputError, match=f"{name} has lost the start of .*Double the backslash"):
        sample(ROW | {name: json.loads(f'"{tex}"')})
    assert tex in repr(sample(ROW | {name: tex})).replace("\\\\", "\\")


@pytest.mark.parametrize("text", ["v = 3\nu = 2", "Pick:\ne) this", "a\tan apple\nequal\r\nto"])
def test_true_tabs_and_line_breaks_are_text(text):
    assert sample(ROW | {"question": text}).question == text.replace("\r", "")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_reframe_100ks_boxes_turn_with_their_picture(tmp_path, orientation):
    stored = Image.new("RGB", (200, 100))
    stored.paste("red", (20, 10, 60, 30))
    exif = Image.Exif()
    exif[274] = orientation
    stored.save("turned.png", exif=exif)
    box = [100, 100, 300, 300]
    plan = [{"name": "crop", "arguments": {"target_image": 1, "bbox_2d": box}}]
    metadata = {"tool_applicable": True, "evidence_bboxes": [box], "canonical_tool_plan": plan}
    row = ROW | {"image": "turned.png", "tool_metadata": metadata}

    evidence = sample(row).evidence
    upright = read_image(tmp_path / "turned.png")
    assert (np.asarray(upright.crop(to_pixels(evidence.boxes[0], upright.size)))[..., 0] > 0).all()
    assert evidence.focus_box == evidence.boxes[0] == tuple(evidence.plan[0].arguments["bbox_2d"])
    assert sample(row | {"curation": "{}"}).evidence.boxes == (tuple(box),)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"images": ["b.png"]}, "pictures in both image and images"),
        ({"image_2": "b.png"}, "pictures in both image and image_2"),
        ({"videos": ["b.mp4"]}, "both image and video"),
        ({"image": None, "video": "a.mp4", "videos": ["b.mp4"]}, "videos in both video and videos"),
    ],
)
def test_media_in_a_second_column_are_not_dropped(more, message):
    with pytest.raises(InputError, match=message):
        load_dataset([ROW | more])[0]


def test_a_second_column_of_media_may_be_a_copy_or_be_set_aside():
    assert load_dataset([ROW | {"images": [ROW["image"]]}])[0] == load_dataset([ROW])[0]
    name = save([ROW | {"image_2": "b.png"}])
    assert len(load_dataset(f"{name},_image_2=image_2")[0].sources) == 1


def test_json_that_was_copied_with_its_fence_is_read(tmp_path):
    path = tmp_path / save([ROW], "rows.json")
    path.write_text(f"```json\n{path.read_text()}\n```\n")
    assert list(load_dataset("rows.json")) == list(load_dataset([ROW]))
