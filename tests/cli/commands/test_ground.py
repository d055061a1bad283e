import io
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from PIL import Image
from pyarrow import parquet

from reframe_agents import grounding
from reframe_agents.engines.registry import evaluation_settings
from reframe_agents.grounding import Grounder, first_candidates, narrower
from reframe_agents.models.loading import load_model
from reframe_agents.models.segments import visuals_in
from reframe_agents.scoring.scorer import Scorer, stock_logprobs
from reframe_cli.main import main
from reframe_env import Sample, Settings, Source, load_dataset
from tests.helpers import write_video

MODEL = str(Path(__file__).parents[2] / "released/files/base")
SPOT = [250, 20, 290, 60]


class SeesRed(Scorer):
    """A reader whose verdicts are known: it can answer from a red spot, or from frame 40."""

    def __call__(self, model, turns):
        scores = []
        for turn in turns:
            views = [view for visual in visuals_in(turn.context) for view in visual.views]
            seen = max(map(self.sees, views, model.vision.renderer.render(views)))
            scores += [np.log(0.2 + 0.7 * seen)] * len(turn.ids)
        return torch.tensor(scores)

    @staticmethod
    def sees(view, pixels):
        if view.source.kind == "video":
            return float(view.source.frame == 40)
        x1, y1, x2, y2 = view.pixel_box
        return min(1.0, pixels[..., 0].mean() / 255 * (x2 - x1) * (y2 - y1) / 40**2)


@pytest.fixture
def ground(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(grounding, "Scorer", SeesRed)
    Path("in").mkdir()
    picture = Image.new("RGB", (300, 300))
    picture.save("in/blank.png")
    picture.paste("red", SPOT)
    picture.save("in/spot.png")

    def ground(data, *words, code=0):
        if isinstance(data, list):
            asked = {"question": "Which?", "answer": "A"}
            Path("in/rows.jsonl").write_text("".join(json.dumps(asked | r) + "\n" for r in data))
            data = "in/rows.jsonl"
        command = ["ground", "--model", MODEL, "--data", data, "--out", "out/deep/rows.jsonl"]
        assert main([*command, "--json", *words]) == code
        out, err = capsys.readouterr()
        if code:
            return err
        lines = Path("out/deep/rows.jsonl").read_text().splitlines()
        return json.loads(out), list(map(json.loads, lines))

    return ground


def test_rows_come_back_with_evidence_that_training_can_use(ground):
    write_video("in/a.mp4", 51)
    counts, lines = ground(
        [
            {"image": "spot.png", "shop": 7},
            {"image": "blank.png"},
            {"images": ["blank.png", "spot.png"]},
            {"video": "a.mp4"},
            {"qid": "q", "is_video": False, "image": ["spot.png"], "extra_answer": ["B"]},
        ]
    )
    assert (counts["found"], counts["failed"]) == (4, 0)
    assert (lines[0]["boxes_px"], lines[0]["shop"]) == ([[201, 0, 300, 99]], 7)
    assert "boxes_px" not in lines[1]
    [[start_s, end_s]] = lines[3]["spans_s"]
    assert start_s <= 40 / 25 <= end_s < start_s + 0.5

    samples = load_dataset("out/deep/rows.jsonl")
    labels = [sample.evidence.applicability for sample in samples]
    assert labels == ["beneficial", "unannotated", "beneficial", "beneficial", "beneficial"]
    assert (samples[2].evidence.box_images, samples[4].answers) == ((2,), ("A", "B"))


def test_an_answer_that_most_bands_show_is_still_clear(ground):
    picture = Image.new("RGB", (300, 1000))
    for top in (430, 630):  # as a total is repeated further down a bill
        picture.paste("red", (100, top, 140, top + 40))
    picture.save("in/twice.png")
    _, [line] = ground([{"image": "twice.png"}], "env.min_box=[1000,300]", "env.box_step=50")
    [[left, top, right, bottom]] = line["boxes_px"]
    assert (left, right, bottom - top, line["reframe_ground"]["views"]) == (0, 300, 300, 8)
    assert top <= 430 < bottom or top <= 630 < bottom


def test_true_boxes_are_kept_and_counted(ground):
    elsewhere = [0, 250, 40, 290]
    counts, lines = ground([{"image": "spot.png", "boxes_px": [box]} for box in (SPOT, elsewhere)])
    assert [line["boxes_px"] for line in lines] == [[SPOT], [elsewhere]]
    assert [line["reframe_ground"]["holds_truth"] for line in lines] == [True, False]
    assert (counts["with_truth"], counts["held"], counts["found_and_held"]) == (2, 1, 1)


def test_a_bad_row_is_written_back_and_a_second_run_reuses_the_rest(ground):
    rows = [{"image": "spot.png"}, {"image": "spot.png", "answer": ""}, {"image": "gone.png"}]
    _, lines = ground(rows)
    assert "no answer" in lines[1]["reframe_ground"]["error"]
    assert lines[2]["image"] == "../../in/gone.png"
    counts, again = ground(rows)
    assert (counts["reused"], counts["failed"], again) == (1, 2, lines)


def test_a_row_whose_other_columns_were_edited_is_written_anew(ground):
    same = {"id": 1, "image": "spot.png"}
    ground([same, {"id": 2, "image": "spot.png", "shop": "a"}])
    _, lines = ground([same, {"id": 2, "image": "spot.png", "shop": "b"}])
    assert (lines[1]["id"], lines[1]["shop"]) == (2, "b")


def test_embedded_pictures_and_spreadsheet_cells_read_the_same_afterwards(ground):
    picture = io.BytesIO()
    Image.open("in/spot.png").save(picture, "PNG")
    row = {
        "question": "Which?",
        "answer": "A",
        "image": {"bytes": picture.getvalue(), "path": None},
    }
    parquet.write_table(pa.Table.from_pylist([row | {"weight": float("nan")}]), "in/a.parquet")
    _, [line] = ground("in/a.parquet")
    assert (Path("out/deep") / line["image"]).read_bytes() == picture.getvalue()
    assert (line["image"].startswith("rows-media/"), line["weight"]) == (True, None)

    Path("out/deep/rows.jsonl").unlink()
    Path("in/a.csv").write_text("Question,Image,Answer,extra_answers\nWhich?,spot.png,A,B;C\n")
    ground("in/a.csv")
    assert load_dataset("out/deep/rows.jsonl")[0].answers == load_dataset("in/a.csv")[0].answers


@pytest.mark.parametrize(
    ("name", "text", "answers"),
    [
        ("a.jsonl", '{"image": "spot.png", "question": "Total?", "answer": 9.00}', ("9.00",)),
        ("a.csv", "image,question,answer\nspot.png,Which?,\"['A', 'B']\"", ("A", "B")),
    ],
)
def test_answers_read_the_same_afterwards(ground, name, text, answers):
    Path("in", name).write_text(text)
    ground(f"in/{name}")
    assert load_dataset("out/deep/rows.jsonl")[0].answers == answers


def test_the_data_is_never_replaced_and_an_endpoint_is_refused(ground):
    rows = [{"image": "spot.png"}]
    assert "did not write" in ground(rows, "--out", "in/rows.jsonl", code=2)
    assert "a folder or a hub id" in ground(rows, "--model", "oracle", code=2)


@pytest.mark.parametrize(
    ("changes", "count", "size", "parts"),
    [
        ({}, 9, (500, 500), 4),
        ({"min_box": (1000, 300), "box_step": 50}, 8, (1000, 300), 0),
        ({"min_box": (1000, 250), "box_step": 50}, 10, (1000, 250), 0),
        ({"min_box": (1000, 100), "box_step": 100}, 9, (1000, 200), 2),
    ],
)
def test_the_views_take_the_shape_that_the_model_was_taught(changes, count, size, parts):
    settings = Settings(**changes)
    sample = Sample("q", "?", ("A",), (Source("grey", "", (900, 2000)),))
    candidates = first_candidates(sample, settings)
    boxes = np.array([crop.box for [crop] in candidates])
    assert (len(boxes), len(narrower(candidates[0], settings))) == (count, parts)
    assert (boxes[:, 2:] - boxes[:, :2] == size).all()
    assert (boxes.min(), boxes[:, 3].max(), (boxes % settings.box_step).max()) == (0, 1000, 0)


def test_a_real_models_best_view_is_the_one_that_its_own_forward_pass_prefers(monkeypatch):
    settings = evaluation_settings(MODEL)
    model = load_model(MODEL, settings, device="cpu")
    grounder = Grounder(model)
    sample = load_dataset("drawn:image,size=tiny", settings)[0]
    candidates = first_candidates(sample, settings)
    with torch.no_grad():
        scores = [
            stock_logprobs(model, grounder._turn(sample, one)).sum().item() for one in candidates
        ]
    monkeypatch.setattr(grounding, "MIN_GAIN", np.inf)
    [found] = grounder.ground([sample])
    assert found.best == candidates[np.argmax(scores)]
    assert found.score == pytest.approx(max(scores), abs=1e-4)
    assert (found.clear, found.views) == (False, 9)
