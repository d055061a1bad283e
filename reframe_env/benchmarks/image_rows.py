"""The rows of the image benchmarks, as questions."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from reframe_env.benchmarks.annotations import Record, read_records
from reframe_env.benchmarks.question import Question, as_gold, split_label, with_options
from reframe_env.benchmarks.visuals import Images
from reframe_env.datasets import fields
from reframe_env.errors import InputError

_IMAGE_MARKER = re.compile(r"<\|image_(\d+)\|>")


def vstar(row: Record) -> Iterator[Question]:
    """The file beside a picture gives only its boxes: its options have the right one first."""
    image = row.file("image")
    text = re.sub(r"\s*\nAnswer with[^\n]*\Z", "", row.text("text"))
    try:
        sidecar = next(read_records(row.folder, (row.folder / image).with_suffix(".json")))
        same = sidecar.optional("question") == text.partition("\n")[0].strip()
        boxes = fields.number_lists(sidecar.fields, "bbox", "[x, y, width, height]") if same else []
    except (InputError, StopIteration):
        boxes = []
    pictures = Images(image, [(x, y, x + width, y + height) for x, y, width, height in boxes])
    flaw = ""
    if not boxes:
        flaw = "no boxes were found beside the picture, so there is no evidence to study"
    gold = as_gold(row.text("label"))
    yield Question(
        row.text("question_id"), text, gold, pictures, row.text("category"), unit=image, flaw=flaw
    )


def hr_bench(row: Record) -> Iterator[Question]:
    """Each question is there four times, with its options already rearranged.

    For `in_units_of_four`, the unit is the wording that the copies share, then the arrangement.
    """
    # pandas stores the word None as a missing value
    options = [row.text(letter) or "None" for letter in "ABCD"]
    question = row.text("question")
    text = with_options(question, options)
    gold = as_gold(row.text("answer"))
    arrangement = row.optional("cycle_category") or options
    unit = f"{(question, sorted(options))!r}\n{arrangement!r}"
    yield Question(row.text("index"), text, gold, Images(row.cell), row.text("category"), unit)


def in_units_of_four(questions: Sequence[Question]) -> list[Question]:
    """Make a unit of each HR-Bench question's four copies.

    The same wording is asked of several pictures. Comparing those would mean reading gigabytes, so
    the nth time that a wording occurs in an arrangement is taken for its nth picture.
    """
    seen: Counter[str] = Counter()
    united = []
    for question in questions:
        seen[question.unit] += 1
        wording = question.unit.partition("\n")[0]
        united.append(replace(question, unit=f"{wording} {seen[question.unit]}"))
    return united


def visualprobe(row: Record) -> Iterator[Question]:
    """A picture's path starts with its repository's name, which its folder here may not have."""
    name = PurePosixPath(next(iter(row.texts("images")), None) or row.text("images")).name
    image = (row.path.parent.relative_to(row.folder) / "data" / name).as_posix()
    splits = re.findall(r"VisualProbe_(Easy|Medium|Hard)", str(row.path))
    split = splits[-1].lower() if splits else row.text("data_source").rpartition("_")[2]
    text = row.text("problem").replace("<image>", "").strip()
    gold = as_gold(row.text("solution"))
    yield Question(f"{split}/{row.text('doc_id')}", text, gold, Images(image), split, unit=image)


def zoombench(row: Record) -> Iterator[Question]:
    """`crop_image` is the answer's close-up, and is never read."""
    try:
        boxes = fields.number_lists(row.fields, "bbox", "[x1, y1, x2, y2]")
        flaw = ""
    except InputError:
        boxes = []
        flaw = "bbox is not four numbers, so there is no evidence to study"
    name = row.optional("id") or str(row.position)
    text = row.text("query", "prompt")
    gold = as_gold(row.text("response", "answer"))
    pictures = Images(row.cell, boxes)
    yield Question(
        name, text, gold, pictures, row.optional("question_type") or "all", unit=name, flaw=flaw
    )


def mme_realworld(row: Record) -> Iterator[Question]:
    """Five options are lettered by position, since some labels are wrong.

    Any other number keep their labels.
    """
    options = [split_label(option) for option in row.texts("multi-choice options")]
    if len(options) != 5 and options and all(letter for letter, _ in options):
        text = row.text("question") + "".join(f"\n{letter}. {option}" for letter, option in options)
    else:
        text = with_options(row.text("question"), [option for _, option in options])
    name = row.text("index")
    gold = as_gold(row.text("answer"))
    yield Question(name, text, gold, Images(row.cell), row.text("category").lower(), unit=name)


def perceptionbench(row: Record) -> Iterator[Question]:
    """The pictures come before the text, so their markers become their numbers for the tools."""
    pictures = row.fields.get("image")
    several = isinstance(pictures, list) and len(pictures) > 1
    text = _IMAGE_MARKER.sub(r"[Image \1]" if several else "", row.text("problem")).strip()
    hint = row.optional("hint")
    if hint:
        text += f"\n{hint}"
    nested = row.fields.get("answer")
    holder = replace(row, fields=nested) if isinstance(nested, dict) else row
    gold = as_gold(holder.text("answer"))
    name = row.text("index")
    yield Question(name, text, gold, Images(row.cell), row.text("error_category"), unit=name)
