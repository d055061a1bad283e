"""Made-up rows, in the layouts of the three public sets' own files."""

import json
import re

import pytest
from PIL import Image

from reframe_algos.curation import DataSource
from reframe_env import InputError, Settings
from reframe_env.rules.options import split_options
from tests.helpers import write_video

COT = {"question": "What is it?", "answer": "mug", "image": "a.jpg", "width": 200, "height": 100}
COT |= {"bboxs": [[20.0, 10, 60, 30]], "dataset": "textcap", "split": "train"}
GQA = """video_id,frame_count,width,height,question,answer,qid,type,a0,a1,a2,a3,a4
0071,50,64,32,why did it stop,3,1,CW,3,red light,rain,fuel,police
0071,50,64,32,what came next,2,2,TN,left,right,a bus,a cat,a bus
72,50,64,32,"who waved, and left",the boy,0,TC,a man,the boy,a girl,no one,all
"""
STA = """AAAAA 0.0 0.3##a person opens the door.
AAAAA 1.0 9.9##person sits on a chair.
BBBBB 0.5 0.7##the person is opening a window.
CCCCC 0.5 0.7##person drinks from a cup.
DDDDD 0.5 0.7##a person laughs.
EEEEE 0.5 0.7##person eats a sandwich.

FFFFF 0.5##person sitting down.
"""


def cot(folder, **changes):
    (folder / "cot.jsonl").write_text(json.dumps(COT | changes))
    return DataSource(folder / "cot.jsonl").open(Settings())[0]


def test_visual_cots_possible_answers_are_accepted(tmp_path):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg")
    assert cot(tmp_path, possible_answers=["cup", "mug"]).answers == ("mug", "cup")


@pytest.mark.parametrize(("place", "scale"), [("cot/textvqa", 1), ("textvqa", 1), (".", 3)])
def test_visual_cot_boxes_are_corners_in_the_stated_size(tmp_path, place, scale):
    (tmp_path / place).mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (200 * scale, 100 * scale)).save(tmp_path / place / "a.jpg")
    sample = cot(tmp_path)
    assert (sample.id, sample.question, sample.answers) == ("textcap-1", "What is it?", ("mug",))
    assert (sample.evidence.original_boxes, sample.evidence.boxes) == (
        ((100, 100, 300, 300),),
        ((50, 50, 350, 350),),
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"width": 100, "height": 200}, "boxes are for a 100 x 200 image"),
        ({"bboxs": [[150, 10, 400, 30]]}, "outside the 200 x 100 image"),
        ({"width": 0}, "width and height are 0 x 100"),
        ({"question": ""}, "question is missing"),
        ({"image": "b.jpg"}, "b.jpg does not exist"),
    ],
)
def test_a_visual_cot_row_that_does_not_fit_its_image_is_refused(tmp_path, changes, message):
    Image.new("RGB", (200, 100)).save(tmp_path / "a.jpg")
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        cot(tmp_path, **changes)


def test_next_gqa_joins_its_questions_spans_and_folders(tmp_path):
    (tmp_path / "val.csv").write_text(GQA)
    (videos := tmp_path / "videos" / "0101").mkdir(parents=True)
    write_video(videos / "0071.mp4", 50)
    write_video(videos.parent / "72.mp4", 50)
    source = DataSource(tmp_path / "val.csv", videos.parent)
    with pytest.raises(InputError, match=r"gsub_\*\.json"):
        source.open(Settings())
    spans = {
        "0071": {
            "duration": 2,
            "location": {"1": [[-0.1, 0.05], [1.0, 1.05]], "2": [[1.9, 2]]},
            "fps": 25,
        }
    }
    (tmp_path / "gsub_val.json").write_text(json.dumps(spans))
    (tmp_path / "map_vid_vidorID.json").write_text(
        json.dumps({"0071": "0101/0071", "72": "0102/72"})
    )
    samples = list(source.open(Settings()))
    assert [(s.id, s.answers[0][-2], s.evidence.original_frames) for s in samples] == [
        ("0071-1", "A", (1, 2, 26, 27)),
        ("0071-2", "C", (49, 50)),
        ("72-0", "B", ()),
    ]
    assert (
        samples[2].question
        == "who waved, and left\nA. a man\nB. the boy\nC. a girl\nD. no one\nE. all"
    )


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_a_charades_sentence_is_offered_among_unrelated_ones(tmp_path, encoding, newline):
    (tmp_path / "sta.txt").write_text(STA, encoding=encoding, newline=newline)
    write_video(tmp_path / "AAAAA.mp4", 50)
    samples = DataSource(tmp_path / "sta.txt").open(Settings())
    unrelated = {"person drinks from a cup.", "a person laughs.", "person eats a sandwich."}
    for sample, sentence in zip(samples[:2], re.findall("##(.*)", STA), strict=False):
        options = split_options(sample.question)[1]
        assert options.pop(sample.answers[0][-2]) == sentence
        assert set(options.values()) == unrelated
    assert (samples[0].id, samples[0].evidence.original_frames) == ("AAAAA-1", tuple(range(1, 9)))
    assert samples[1].evidence.original_frames == tuple(range(26, 51))
    with pytest.raises(InputError, match="line 8: it is malformed"):
        samples[6]


def test_other_text_files_are_tables(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    (tmp_path / "rows.txt").write_text("question\timage\tanswer\nWhat is ##?\ta.png\tcat\n")
    assert DataSource(tmp_path / "rows.txt").open(Settings())[0].question == "What is ##?"
