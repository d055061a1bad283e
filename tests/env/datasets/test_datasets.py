import json

import gymnasium as gym
import pyarrow as pa
import pytest
from pyarrow import parquet

from reframe_env import InputError, MediaError, SelectFrames, Settings, load_dataset
from tests.helpers import canonical, frame_number, noise, write_video

ROW = {"id": "q", "image": "pics/a.png", "question": "Café?", "options": ["x", "y"], "answer": "B"}
NOT_OURS = {"qid": "1", "options": None}
CSV = (
    "id,image,question,options,answer,boxes_px\n"
    'q,pics/a.png,Café?,"[""x"", ""y""]",B,"[[40, 20, 60, 40]]"\n'
)


@pytest.fixture
def load(tmp_path):
    (tmp_path / "pics").mkdir()
    noise(tmp_path / "pics" / "a.png", 200, 100)

    def load(*rows, name="rows.jsonl", data=None, **settings):
        (tmp_path / name).write_bytes(data or "\n".join(map(json.dumps, rows)).encode())
        return load_dataset(tmp_path / name, Settings(**settings))

    return load


def test_evidence_is_expanded_once_and_put_on_the_grid(load):
    (sample,) = load(ROW | {"boxes_px": [[40, 20, 60, 40]]})
    assert (sample.id, sample.question, sample.answers) == (
        "q",
        "Café?\nA. x\nB. y",
        ("\\boxed{B}",),
    )
    assert sample.evidence.original_boxes == ((200, 200, 300, 400),)
    assert sample.evidence.boxes == ((175, 150, 325, 450),)


@pytest.mark.parametrize(
    ("boxes", "applicability"),
    [
        ([[0, 0, 80, 40]], "beneficial"),
        ([[0, 0, 100, 50]], "neutral"),
        ([[0, 0, 150, 80]], "non_beneficial"),
        ([], "unannotated"),
    ],
)
def test_applicability_follows_coverage(load, boxes, applicability):
    assert load(ROW | {"boxes_px": boxes})[0].evidence.applicability == applicability


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", CSV.encode()),
        ("a.csv", CSV.replace("\n", "\r\n").encode("utf-8-sig")),
        ("a.csv", CSV.encode("utf-16")),
        (
            "a.CSV",
            (
                "My questions\n\n"
                + CSV.replace("boxes_px", " Boxes PX ").replace("/", "\\")
                + ",,,\n"
            ).encode(),
        ),
        (
            "a.csv",
            "id;image;question;options;answer;boxes_px\n"
            'q;pics/a.png;Café?;["x", "y"];y;[40, 20, 60, 40]'.encode(),
        ),
        (
            "a.json",
            json.dumps([ROW | {"boxes_px": [[40, 20, 60, 40]]}], indent=2).encode("utf-8-sig"),
        ),
        (
            "a.jsonl",
            f"\r\n{json.dumps(ROW | {'boxes_px': [[40, 20, 60, 40]]})}\r\n\r\n".encode("utf-16"),
        ),
    ],
    ids=range(7),
)
def test_a_file_as_people_save_it_gives_the_clean_sample(load, name, data):
    assert list(load(name=name, data=data)) == list(load(ROW | {"boxes_px": [[40, 20, 60, 40]]}))


@pytest.mark.parametrize("answer", ["007", "None", "NA", "1.10", "[1, 2]"])
def test_an_answer_stays_as_typed(load, answer):
    assert load(name="a.csv", data=f'question,image,answer\nq,pics/a.png,"{answer}"'.encode())[
        0
    ].answers == (answer,)


def test_a_json_number_keeps_its_spelling(load):
    assert load(data=b'{"question": "q", "image": "pics/a.png", "answer": 1.10}')[0].answers == (
        "1.10",
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question": " "}, "question is missing"),
        ({"image": None}, "neither image nor video"),
        ({"video": "a.mp4"}, "both image and video"),
        ({"image": "gone.png"}, "gone.png does not exist"),
        ({"image": "https://example.invalid/a.png"}, "URLs are never opened"),
        ({"answer": "z"}, "not among the options"),
        ({"options": ["B", "A"], "answer": "A"}, "could mean A or B"),
        ({"options": "x y"}, "Give 2 to 26"),
        ({"boxes_px": [[0, 0, 500, 500]]}, "outside the 200 x 100 image"),
        ({"boxes_px": [[0.1, 0.1, 0.3, 0.3]]}, "under a pixel across"),
        ({"options": None, "choices": ["x", "y"]}, "Call that field options"),
        ({"boxes_px": [[0, 0, 5]]}, r"Give a list of \[x1, y1, x2, y2\]"),
        ({"boxes_px": [[0, 0, 5, 5]], "image": ["pics/a.png"] * 2}, "box_images must give"),
        ({"spans_s": [[0, 1]]}, "does not apply to an image"),
        (NOT_OURS | {"tool_metadata": "{"}, "Give a JSON object"),
        (NOT_OURS | {"tool_metadata": {"evidence_bboxes": []}}, "evidence_bboxes is"),
        (
            NOT_OURS
            | {"tool_metadata": {"evidence_bboxes": [[0, 0, 5, 5]], "evidence_target_images": [0]}},
            "from 1",
        ),
        (
            NOT_OURS
            | {"tool_metadata": {"canonical_tool_plan": [{"name": "crop", "arguments": {}}]}},
            "bad boxes",
        ),
    ],
)
def test_a_bad_row_is_named_and_spares_the_others(load, change, message):
    samples = load(ROW, ROW | change)
    assert samples[0].id == "q"
    with pytest.raises(InputError, match=rf"rows.jsonl, line 2: .*{message}"):
        samples[1]


def test_spans_mark_the_candidates_within_them_or_the_nearest(load, tmp_path):
    write_video(tmp_path / "a.mp4", 101)
    rows = [
        {"question": "?", "video": "a.mp4", "spans_s": spans}
        for spans in ([[1.0, 1.5]], [[2.05, 2.1]], [[9, 10]])
    ]
    samples = load(*rows, video_frames=21)
    assert (samples[0].evidence.original_frames, samples[0].evidence.frames) == (
        (6, 7, 8),
        (5, 6, 7, 8, 9),
    )
    assert samples[1].evidence.original_frames == (11,)
    with pytest.raises(InputError, match=r"outside the video's 4\.0 seconds"):
        samples[2]
    env = gym.make("reframe_env:Reframe-v0", data=samples)
    assert list(map(frame_number, env.reset(options={"index": 0})[0]["originals"])) == list(
        range(0, 101, 5)
    )
    assert list(map(frame_number, env.step(SelectFrames([6, 8]))[0]["returned"])) == [25, 35]


def test_a_folder_of_frames_is_in_natural_order_and_thinned_like_a_list(load, tmp_path):
    (tmp_path / "clip").mkdir()
    names = [f"clip/f{number}.png" for number in range(1, 12)]
    for name in names:
        noise(tmp_path / name, 8, 8)
    folder, listed = load(
        *({"question": "?", "video": video} for video in ("clip", names)), video_frames=3
    )
    assert folder.sources == listed.sources
    assert [source.location for source in folder.sources] == [
        str(tmp_path / f"clip/f{n}.png") for n in (1, 6, 11)
    ]


def test_reframe_100k_rows_are_read_as_they_are_and_lazily(load, tmp_path):
    write_video(tmp_path / "a.mp4", 30)
    video = {"preferred_tool": "select", "tool_applicable": True, "evidence_frames": [2]}
    video |= {"video_media_format": "video", "video_sampled_frame_numbers": [0, 7, 29]}
    row = {
        "qid": 7,
        "question": "?",
        "answer": "\\boxed{B}",
        "extra_answer": ["y"],
        "is_video": True,
    }
    rows = [
        row | {"image": ["gone.png"], "tool_metadata": None},
        row | {"image": ["a.mp4"], "tool_metadata": json.dumps(video)},
        row | {"image": ["pics/a.png"] * 2, "tool_metadata": ""},
    ]
    (tmp_path / "elsewhere").mkdir()
    parquet.write_table(
        pa.Table.from_pylist(rows), tmp_path / "elsewhere" / "mix.parquet", row_group_size=2
    )
    samples = load_dataset(tmp_path / "elsewhere" / "mix.parquet", media_root=tmp_path)
    assert (len(samples), samples[1].id, samples[1].answers) == (3, "7", ("\\boxed{B}", "y"))
    assert [source.frame for source in samples[1].sources] == [0, 7, 29]
    assert canonical(samples[1]) == (SelectFrames([2]).as_call(),)
    assert (samples[2].modality, len(samples[2].sources)) == ("video", 2)
    with pytest.raises(MediaError, match=r"mix.parquet, row 1: .*gone.png"):
        samples[0]


def test_the_real_questions_are_the_same_in_both_formats(real):
    ours, theirs = (
        load_dataset(real / name, Settings(video_frames=16))
        for name in ("questions.jsonl", "mix.parquet")
    )
    assert len(ours) == 17
    for a, b in zip(ours, theirs, strict=True):
        assert (a.id, a.question, a.answers[0], a.sources) == (
            b.id,
            b.question,
            b.answers[0],
            b.sources,
        )
        assert (a.evidence.boxes, a.evidence.frames) == (b.evidence.boxes, b.evidence.frames)


@pytest.mark.parametrize("percent", [0, 10, 30, 100])
def test_a_drawn_task_keeps_the_evidence_of_as_many_rows_as_asked(percent):
    rows = load_dataset(f"drawn:mix,size=tiny,rows=20,evidence={percent}")
    kept = [row.modality for row in rows if row.evidence.graded]
    assert kept == ["image", "video"] * (percent // 10)


def test_drawn_tasks_are_repeatable_and_splits_share_no_scene():
    train, again, test = (
        load_dataset(f"drawn:mix,rows=50,split={split}") for split in ("train", "train", "test")
    )
    assert list(train) == list(again)
    assert not {sample.sources for sample in train} & {sample.sources for sample in test}
    assert {(sample.modality, sample.evidence.applicability) for sample in train} == {
        ("image", "beneficial"),
        ("video", "beneficial"),
    }


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            b'image,answer,question\na.png,1,"Big sign?\na.png,2,Q2\n',
            "line 2 opens a quote that never closes",
        ),
        (b"question,image\nWhat, then?,a.png", "line 2 has more cells than the header"),
    ],
)
def test_a_table_that_could_only_be_guessed_at_is_refused(load, data, message):
    with pytest.raises(InputError, match=message):
        load(name="a.csv", data=data)


def test_a_qid_does_not_cost_a_row_its_options_and_evidence(load):
    row = ROW | {"boxes_px": [[40, 20, 60, 40]]}
    assert (
        load(row | {"id": None, "qid": "q"})[0]
        == load(row)[0]
        == load(row | {"answer": "\\boxed{y}"})[0]
    )
    with pytest.raises(InputError, match="mixes our field options with Reframe-100K's is_video"):
        load(row | {"is_video": False})[0]


def test_a_file_that_is_written_again_is_not_served_from_the_cache(load, tmp_path):
    env = gym.make("reframe_env:Reframe-v0", data=load(ROW))
    before = env.reset()[0]["originals"][0]
    noise(tmp_path / "pics" / "a.png", 200, 100, seed=1)
    assert (env.reset()[0]["originals"][0] != before).any()


def test_a_span_that_no_candidate_shows_is_evidence_only_for_zoom(load, tmp_path):
    write_video(tmp_path / "a.mp4", 101)
    row = {"question": "?", "video": "a.mp4", "spans_s": [[0.9, 1.1]], "boxes_px": [[1, 1, 9, 9]]}
    blind = load(row, video_frames=3)[0].evidence
    assert (blind.applicability, blind.frames) == ("unannotated", ())
    zoomed = load(row, video_frames=3, tools=["zoom", "crop"], frame_expansion=0)[0].evidence
    assert (zoomed.graded, zoomed.spans_s, len(zoomed.boxes)) == (True, ((0.9, 1.1),), 1)
    with pytest.raises(InputError, match="boxes_px on a video needs spans_s"):
        load(row | {"spans_s": None})[0]
