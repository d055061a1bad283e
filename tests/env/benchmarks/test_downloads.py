"""Finding a download, and what is said when it is absent, partial or damaged."""

import base64
import random
import shlex
import shutil
import zipfile
from pathlib import Path

import pyarrow as pa
import pytest
from pyarrow import parquet

from reframe_env import InputError, MediaError
from reframe_env.benchmarks import (
    BENCHMARKS,
    SUITES,
    expand_names,
    load_benchmark,
    load_benchmarks,
)
from reframe_env.datasets.parquet_table import ParquetTable
from tests.env.benchmarks.downloads import write
from tests.env.benchmarks.files import clip, picture, put
from tests.env.benchmarks.image_downloads import hr_bench_rows


def test_names_and_suites():
    assert [len(expand_names(suite)) for suite in ("image", "video", "all", "image,all")] == [
        7,
        7,
        14,
        14,
    ]
    assert expand_names(["MLVU, V*", "V-STaR", "videomme_v2", "HR-Bench 4K", "vstar"]) == (
        *("mlvu", "vstar", "v-star", "video-mme-v2", "hr-bench-4k"),
    )
    with pytest.raises(InputError, match="Did you mean 'mvbench'"):
        expand_names("mvbnch")
    with pytest.raises(InputError, match="7 benchmarks"):
        load_benchmark("image", ".")


def test_an_absent_benchmark_is_named_with_its_terms_and_a_command_that_fetches_it(
    tmp_path,
):
    root = tmp_path / "my data"
    with pytest.raises(InputError) as caught:
        load_benchmarks("all", root)
    assert all(f"Its terms: {entry.terms}" in str(caught.value) for entry in BENCHMARKS.values())
    commands = [
        shlex.split(line)
        for line in str(caught.value).splitlines()
        if line.startswith("  hf download")
    ]
    assert commands[0] == [
        *(
            "hf",
            "download",
            "craigwu/vstar_bench",
            "--repo-type",
            "dataset",
            "--local-dir",
            str(root / "vstar"),
        )
    ]
    for name in SUITES["all"]:
        write(name, root)
    assert [Path(command[-1]).is_dir() for command in commands] == [True] * 16
    assert [benchmark.name for benchmark in load_benchmarks("all", root)] == list(SUITES["all"])


@pytest.mark.parametrize(
    "place",
    [
        ".",
        "MVBench",
        "OpenGVLab/MVBench",
        "datasets--OpenGVLab--MVBench",
        "datasets--OpenGVLab--MVBench/snapshots/b",
    ],
)
def test_a_download_is_found_under_its_usual_names(place, downloads, tmp_path):
    shutil.copytree(downloads[0] / "mvbench", tmp_path / place, dirs_exist_ok=True)
    if "snapshots" in place:
        put(tmp_path / place / "../../refs/main", b"b")
        put(tmp_path / place / "../a/json/moving_count.json", [])
    found = load_benchmark("mvbench", tmp_path).check()
    assert (found["folder"], found["rows"], found["missing_media"]) == (str(tmp_path / place), 5, 0)


def test_v_star_and_vstar_are_told_apart(downloads, tmp_path):
    (tmp_path / "V-STaR").symlink_to(downloads[0] / "v-star")
    assert len(load_benchmark("v-star", tmp_path)) == 10
    with pytest.raises(InputError, match=r"V\* is not in"):
        load_benchmark("vstar", tmp_path)


def test_annotations_alone_are_counted_and_scored_and_a_sample_says_how_to_get_its_video(tmp_path):
    write("video-mme", tmp_path)
    archive = tmp_path / "video-mme/videos_chunked_01.zip"
    archive.write_bytes(archive.read_bytes()[:100])
    benchmark = load_benchmark("video-mme", tmp_path)
    assert [benchmark.check()[key] for key in ("rows", "published_rows", "missing_media")] == [
        6,
        2700,
        3,
    ]
    assert benchmark.tally(
        [question.score("C") for question in benchmark.questions]
    ).score() == pytest.approx(100 / 3)
    with pytest.raises(
        MediaError, match=r"question 001-1: -aB3_xYz012.mp4 is not in (?s:.*)hf download lmms-lab/"
    ):
        benchmark[0]
    with pytest.raises(
        InputError, match=r"3 of 6 questions .*_01.zip is not a whole zip file(?s:.*)academic use"
    ):
        benchmark.require_media()


def test_unpacked_files_are_used_where_they_are_even_behind_links(tmp_path, settings):
    write("mvbench", tmp_path)
    packed = list(load_benchmark("mvbench", tmp_path, settings))
    for archive in (tmp_path / "mvbench/video").iterdir():
        shutil.unpack_archive(archive, tmp_path / "other disk")
    (tmp_path / "mvbench/unpacked").symlink_to(tmp_path / "other disk")
    (tmp_path / "other disk/circle").symlink_to(tmp_path / "mvbench")
    shutil.rmtree(tmp_path / "cache/unpacked")
    for before, after in zip(packed, load_benchmark("mvbench", tmp_path, settings), strict=True):
        assert [(s.size, s.frame) for s in before.sources] == [
            (s.size, s.frame) for s in after.sources
        ]
        assert after.sources[0].location.startswith(str(tmp_path / "mvbench/unpacked"))


def test_only_the_member_that_is_needed_is_unpacked_and_only_into_the_cache(tmp_path, settings):
    write("video-mme-v2", tmp_path / "root")
    put(
        tmp_path / "root/video-mme-v2/videos/001.zip",
        {"../../../001.mp4": clip(), "002.mp4": clip(30)},
    )
    before = set(tmp_path.rglob("*.mp4"))
    sample = load_benchmark("video-mme-v2", tmp_path / "root", settings)[0]
    (made,) = set(tmp_path.rglob("*.mp4")) - before
    assert (made.parent, str(made), made.read_bytes()) == (
        tmp_path / "cache/unpacked",
        sample.sources[0].location,
        clip(),
    )


def test_a_member_that_swells_or_is_damaged_is_refused_and_leaves_nothing(tmp_path, settings):
    write("video-mme-v2", tmp_path)
    archive = tmp_path / "video-mme-v2/videos/001.zip"
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("001.mp4", bytes(2**23), zipfile.ZIP_DEFLATED)
        file.writestr("002.mp4", clip())
    archive.write_bytes(archive.read_bytes().replace(clip()[500:520], bytes(20)))
    benchmark = load_benchmark("video-mme-v2", tmp_path, settings)
    with pytest.raises(MediaError, match="would unpack to 8 MB"):
        benchmark[0]
    with pytest.raises(MediaError, match=r"001.zip cannot be unpacked \(Bad CRC"):
        benchmark[4]
    assert not list(tmp_path.rglob("*.mp4"))


def test_a_cache_that_cannot_be_written_names_the_setting(load, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Set cache_dir"):
        load("vsi-bench", cache_dir=tmp_path / "file")[0]


def test_a_picture_dropped_from_the_cache_comes_back(load):
    benchmark = load("zoombench")
    Path(benchmark[0].sources[0].location).unlink()
    assert Path(benchmark[0].sources[0].location).is_file()


def test_a_large_row_group_is_never_held_whole(tmp_path, settings):
    rng = random.Random(0)
    row = hr_bench_rows()[0]
    images = (base64.b64encode(picture() + rng.randbytes(2**19)).decode() for _ in range(48))
    table = pa.Table.from_pylist(
        [row | {"index": n, "image": image} for n, image in enumerate(images)]
    )
    parquet.write_table(
        table, tmp_path / "hr_bench_4k.parquet", use_dictionary=False, write_batch_size=1
    )
    size = table.nbytes
    before = pa.total_allocated_bytes()
    benchmark = load_benchmark("hr-bench-4k", tmp_path, settings)
    held = {sample.sources[0].location: pa.total_allocated_bytes() - before for sample in benchmark}
    assert len(held) == 48
    assert max(held.values()) < size / 4


def test_reading_forwards_opens_each_row_group_once_however_many_rows_are_skipped(
    load, monkeypatch
):
    opened = []
    batches = ParquetTable._batches
    benchmark = load("hr-bench-4k")
    monkeypatch.setattr(
        ParquetTable, "_batches", lambda table, group: opened.append(group) or batches(table, group)
    )
    assert [benchmark[place].sources[0].size[0] for place in (0, 2, 3, 5, 7, 0)] == [
        96,
        96,
        96,
        128,
        128,
        96,
    ]
    assert opened == [0, 1, 2]


def test_a_table_without_its_pictures_counts_them_as_missing(tmp_path):
    put(
        tmp_path / "hr_bench_4k.parquet",
        [{k: v for k, v in row.items() if k != "image"} for row in hr_bench_rows()],
    )
    row = {"query": "How many?", "response": "3"}
    put(
        tmp_path / "data/test.parquet",
        [row | {"image": {"bytes": data, "path": "a.jpg"}} for data in (None, picture())],
    )
    assert [
        b.check()["missing_media"] for b in load_benchmarks("hr-bench-4k,zoombench", tmp_path)
    ] == [8, 1]


ROW = {
    "id": 1,
    "dataset": "a",
    "scene_name": "b",
    "question_type": "t",
    "question": "?",
    "ground_truth": "2",
}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test.jsonl", [ROW, {"id": 2}], "line 2: dataset is missing. The row has: id"),
        (
            "test.jsonl",
            [ROW | {"ground_truth": "nan"}],
            "line 1: ground_truth is 'nan', which is not a number",
        ),
        (
            "test.jsonl",
            [ROW | {"scene_name": "../../b"}],
            "line 1: scene_name .* outside the download",
        ),
        ("test.jsonl", [ROW, ROW], "2 questions have the id '1'"),
        ("test.jsonl", [], "no questions of VSI-Bench"),
        ("test.jsonl", b'{"id": 1, "data', "line 1 is not valid JSON"),
        (
            "test-0.parquet",
            b"version https://git-lfs.github.com/spec/v1",
            "not a whole Parquet file",
        ),
    ],
)
def test_a_bad_table_is_named_with_its_row(name, content, message, tmp_path):
    put(tmp_path / name, content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_benchmark("vsi-bench", tmp_path)


def test_a_blank_cell_costs_one_question_and_not_the_benchmark(tmp_path, settings):
    rows = hr_bench_rows()
    rows[0]["answer"] = None
    rows[1]["image"] = None
    rows[2]["image"] = "bm90IGEgcGljdHVyZQ=="
    put(tmp_path / "hr_bench_4k.parquet", rows)
    benchmark = load_benchmark("hr-bench-4k", tmp_path, settings)
    assert (benchmark.questions[0].score(""), benchmark.questions[0].score("A")) == (0, 0)
    assert "in 1 question(s), the answer is blank" in benchmark.notices[1]
    assert benchmark.check()["missing_media"] == 1
    for place in (1, 2):
        with pytest.raises(MediaError, match=f"HR-Bench 4K, question {place}"):
            benchmark[place]
    assert benchmark[3].sources[0].size == (96, 64)
