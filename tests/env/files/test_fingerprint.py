import json
import os
import shutil
import time

import pytest
from PIL import Image

from reframe_env import MediaError, load_dataset
from reframe_env.files import fingerprint as module
from reframe_env.files.fingerprint import (
    dataset_fingerprint,
    file_fingerprint,
    fingerprint,
    folder_fingerprint,
    sample_fingerprint,
)

ROWS = [
    {"image": "0.bmp", "question": "Which?", "answer": "red", "boxes_px": [[1, 1, 9, 9]]},
    {"images": ["1.bmp", "2.bmp"], "question": "Which?", "answer": "red"},
    {"video": "frames", "question": "Which?", "answer": "red"},
]
PICTURES = ["0.bmp", "1.bmp", "2.bmp", "frames/1.bmp", "frames/2.bmp"]


def write_rows(folder, rows):
    (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def paint(path, colour, side=32):
    """Replace a picture as `cp -p` would: a BMP keeps its size, and the file keeps its time."""
    Image.new("RGB", (side, side), colour).save(path)
    os.utime(path, (1e9, 1e9))


def fingerprints(folder):
    samples = load_dataset(folder / "rows.jsonl")
    return dataset_fingerprint(samples), [sample_fingerprint(sample) for sample in samples]


@pytest.fixture
def project(tmp_path):
    folder = tmp_path / "project"
    (folder / "frames").mkdir(parents=True)
    for name in PICTURES:
        paint(folder / name, "red")
    write_rows(folder, ROWS)
    return folder


def test_a_copied_project_has_the_same_fingerprints(project, tmp_path):
    copy = shutil.copytree(project, tmp_path / "copy", copy_function=shutil.copy)
    (copy / "frames" / ".DS_Store").write_text("clutter")
    assert fingerprints(copy) == fingerprints(project)
    assert folder_fingerprint(copy) == folder_fingerprint(project)


@pytest.mark.parametrize(("name", "row"), [("0.bmp", 0), ("2.bmp", 1), ("frames/2.bmp", 2)])
def test_a_replaced_picture_changes_the_dataset_and_its_own_row_alone(project, name, row):
    whole, rows = fingerprints(project)
    listed = dataset_fingerprint(load_dataset(ROWS, media_root=project))
    paint(project / name, "blue")
    new_whole, new_rows = fingerprints(project)
    assert new_whole != whole
    assert dataset_fingerprint(load_dataset(ROWS, media_root=project)) != listed
    assert [n for n in range(3) if new_rows[n] != rows[n]] == [row]


@pytest.mark.parametrize(
    "change", [{"question": "What?"}, {"answer": "blue"}, {"boxes_px": [[1, 1, 9, 12]]}]
)
def test_an_edited_and_moved_row_leaves_the_others_as_they_were(project, change):
    whole, rows = fingerprints(project)
    write_rows(project, [*ROWS[1:], ROWS[0] | change])
    new_whole, new_rows = fingerprints(project)
    assert new_whole != whole
    assert new_rows[:2] == rows[1:]
    assert new_rows[2] != rows[0]


def test_bad_rows_and_missing_pictures_fail_their_sample_and_not_the_dataset(project):
    write_rows(project, [*ROWS, "no row", {"image": "a\0" * 300}, {"image": "[a, 'b"}])
    samples = load_dataset(project / "rows.jsonl")
    first = samples[0]
    before = dataset_fingerprint(samples)
    (project / "0.bmp").unlink()
    assert dataset_fingerprint(samples) != before
    with pytest.raises(MediaError, match=r"0\.bmp"):
        sample_fingerprint(first)


def test_media_beyond_the_budget_still_count_by_size(project, monkeypatch):
    monkeypatch.setattr(module, "MAX_MEDIA_BYTES_READ", 1000)
    samples = load_dataset(project / "rows.jsonl")
    before = dataset_fingerprint(samples)
    paint(project / "2.bmp", "red", side=40)
    assert dataset_fingerprint(samples) != before


def test_a_large_file_is_read_once_across_processes_until_it_changes(tmp_path, monkeypatch):
    reads = []
    read = module._read
    monkeypatch.setattr(module, "_read", lambda path: reads.append(path) or read(path))
    monkeypatch.setattr(module, "_COARSEST_CLOCK_NS", 0)
    weights = tmp_path / "weights"
    weights.write_bytes(bytes(2**23))
    os.utime(weights, (1e9, 1e9))
    before = file_fingerprint(weights)
    module._remembered.cache_clear()  # as in a new process
    assert file_fingerprint(weights) == before
    assert len(reads) == 1

    time.sleep(0.02)  # one tick of the kernel's clock
    with weights.open("r+b") as file:
        file.seek(5_000_001)
        file.write(b"1")
    os.utime(weights, (1e9, 1e9))
    assert file_fingerprint(weights) != before


def test_a_folder_counts_by_its_files_names_but_for_the_ignored(project):
    before = folder_fingerprint(project)
    (project / "README.md").write_text("notes")
    assert folder_fingerprint(project, ignore=["*.md"]) == before
    (project / "0.bmp").rename(project / "00.bmp")
    assert folder_fingerprint(project, ignore=["*.md"]) != before


def test_values_count_by_type_and_not_by_the_order_of_keys():
    assert fingerprint({"a": 1, "b": {2, 3}}) == fingerprint({"b": {3, 2}, "a": 1})
    values = [1, "1", b"1", [1], True, None, Image.new("L", (1, 2)), Image.new("L", (2, 1))]
    assert len(set(map(fingerprint, values))) == len(values)


def test_drawn_tasks_count_by_their_options():
    names = ["drawn:image", "drawn:image,split=train", "drawn:image,seed=1"]
    plain, spelled_out, other = (dataset_fingerprint(load_dataset(name)) for name in names)
    assert plain == spelled_out != other
