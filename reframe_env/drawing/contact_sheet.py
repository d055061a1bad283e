"""Rows as one picture, in which evidence in the wrong units or frames shows at a glance."""

import math
from collections.abc import Mapping

from PIL import Image, ImageDraw, ImageFont

from reframe_env.errors import MediaError
from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.answers import extract_answer
from reframe_env.rules.geometry import WHOLE, Box, Size, to_pixels
from reframe_env.rules.sample import Sample
from reframe_env.rules.settings import Settings
from reframe_env.rules.view import Source, View

CARDS = 24
_COLUMNS = 3
_CARD = (480, 268)
_MARGIN_PX = 16
_HEADING_PX = 40
_PANEL = (220, 170)
_PANELS_TOP_PX = 64
_GAP_PX = 8
_INK = "#1c2330"
_FAINT = "#667085"
_GIVEN = "#f06d00"
_EXPANDED = "#0a9b4b"
_UNUSED = "#d0d5dd"


def contact_sheet(
    rows: Mapping[int, Sample], settings: Settings
) -> tuple[Image.Image, dict[int, MediaError]]:
    """Return the sheet for samples by row number, and the errors of any that cannot be decoded."""
    size = (
        _COLUMNS * _CARD[0] + _MARGIN_PX,
        math.ceil(len(rows) / _COLUMNS) * _CARD[1] + _HEADING_PX,
    )
    page = Image.new("RGB", size, "white")
    errors = {}
    pen = ImageDraw.Draw(page)
    x = float(_MARGIN_PX)
    for text, colour in [
        ("Evidence as given", _GIVEN),
        ("Evidence expanded, as rewarded", _EXPANDED),
    ]:
        pen.rectangle((x, 13, x + 12, 25), colour)
        pen.text((x + 18, 11), text, _INK, ImageFont.load_default(14))
        x += pen.textlength(text, ImageFont.load_default(14)) + 42
    renderer = PillowRenderer(settings.replace(cache_mb=256))
    for place, (number, sample) in enumerate(rows.items()):
        card = Image.new("RGB", (_CARD[0] - _MARGIN_PX, _CARD[1]), "white")
        _write_caption(card, number, sample)
        draw = _draw_frames if sample.modality == "video" else _draw_boxes
        try:
            draw(card, sample, renderer)
        except MediaError as error:
            errors[number] = error
        row, column = divmod(place, _COLUMNS)
        page.paste(card, (_MARGIN_PX + column * _CARD[0], _HEADING_PX + row * _CARD[1]))
    return page, errors


def _write_caption(card: Image.Image, number: int, sample: Sample) -> None:
    gold = sample.answers[0] if sample.answers else "none given"
    answer = extract_answer(gold) or gold
    question, *options = sample.question.splitlines() or [""]
    answer = next((option for option in options if option.startswith(f"{answer}. ")), answer)
    label = sample.evidence.applicability.replace("_", "-")
    lines = [
        (f"Row {number}, {label}: {sample.id}", _FAINT),
        (question, _INK),
        (f"Answer: {answer}", _INK),
    ]
    pen = ImageDraw.Draw(card)
    font = ImageFont.load_default(13)
    for place, (text, colour) in enumerate(lines):
        whole = " ".join(text[:200].split())
        shown = whole
        while pen.textlength(shown, font) > card.width - 2 * _MARGIN_PX:
            shown = shown[:-1]
        if shown != whole:
            shown += " ..."
        pen.text((0, 6 + 18 * place), shown, colour, font)


def _draw_boxes(card: Image.Image, sample: Sample, renderer: PillowRenderer) -> None:
    """Draw the image that holds the first box, and beside it that box from close up."""
    evidence = sample.evidence
    images = evidence.box_images or (1,) * len(evidence.boxes)
    source = sample.sources[images[0] - 1 if images else 0]
    marks = [
        (to_pixels(box, source.size), colour)
        for boxes, colour in ((evidence.boxes, _EXPANDED), (evidence.original_boxes, _GIVEN))
        for box, image in zip(boxes, images, strict=False)
        if image == images[0]
    ]
    regions = [to_pixels(WHOLE, source.size), *(box for box, _ in marks[:1])]
    for place, (x1, y1, x2, y2) in enumerate(regions):
        if x1 >= x2 or y1 >= y2:
            continue
        picture = _picture(source, (x1, y1, x2, y2), _PANEL, renderer)
        across = picture.width / (x2 - x1)
        down = picture.height / (y2 - y1)
        for (left, top, right, bottom), colour in marks:
            # On the whole image it is grown, so that a small box within it stays visible.
            grow = 2 if colour == _EXPANDED and place == 0 else 0
            outline = (
                (left - x1) * across - grow,
                (top - y1) * down - grow,
                (right - x1) * across + grow,
                (bottom - y1) * down + grow,
            )
            ImageDraw.Draw(picture).rectangle(outline, None, colour, 2)
        card.paste(picture, (place * (_PANEL[0] + _GAP_PX), _PANELS_TOP_PX))


def _draw_frames(card: Image.Image, sample: Sample, renderer: PillowRenderer) -> None:
    """Draw the evidence's first and last frames, over a strip with a cell for each candidate."""
    evidence = sample.evidence
    pen = ImageDraw.Draw(card)
    count = len(sample.sources)
    frames = evidence.original_frames or evidence.frames or (1, count)
    cell_px = (2 * _PANEL[0] + _GAP_PX) / count
    for frame in range(1, count + 1):
        colour = _UNUSED
        if frame in evidence.original_frames:
            colour = _GIVEN
        elif frame in evidence.frames:
            colour = _EXPANDED
        left = (frame - 1) * cell_px
        pen.rectangle(
            (left, _PANELS_TOP_PX, max(left, frame * cell_px - 2), _PANELS_TOP_PX + 8), colour
        )
    for place, frame in enumerate(dict.fromkeys((min(frames), max(frames)))):
        source = sample.sources[frame - 1]
        left = place * (_PANEL[0] + _GAP_PX)
        picture = _picture(source, (0, 0, *source.size), (_PANEL[0], _PANEL[1] - 16), renderer)
        # A video's boxes hold throughout its spans.
        for boxes, colour in ((evidence.boxes, _EXPANDED), (evidence.original_boxes, _GIVEN)):
            for box in boxes:
                ImageDraw.Draw(picture).rectangle(to_pixels(box, picture.size), None, colour, 2)
        card.paste(picture, (left, _PANELS_TOP_PX + 14))
        caption = f"frame {frame} of {count}"
        if source.time_s is not None:
            caption += f", at {source.time_s:.1f} s"
        top = _PANELS_TOP_PX + 16 + picture.height
        pen.text((left, top), caption, _FAINT, ImageFont.load_default(12))


def _picture(source: Source, box: Box, within: Size, renderer: PillowRenderer) -> Image.Image:
    width = box[2] - box[0]
    height = box[3] - box[1]
    scale = min(within[0] / width, within[1] / height)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return Image.fromarray(renderer.render([View(source, box, size)])[0]).copy()
