"""An episode as one picture: the source with its boxes, what each call returned, and the answer."""

import math
import textwrap
from collections.abc import Sequence
from functools import cache

from PIL import Image, ImageDraw, ImageFont

from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.geometry import Size, to_pixels
from reframe_env.rules.rewards import judge
from reframe_env.rules.state import Episode
from reframe_env.rules.view import View

SIZE = (960, 600)  # the same for every episode, so that frames can be recorded as a video
_SOURCE_AREA, _RETURNED_AREA = (16, 104, 520, 536), (544, 104, 944, 536)
_INK, _FAINT, _EVIDENCE, _WRONG = "#1c2330", "#667085", "#0a9b4b", "#c62828"
_CALL_COLOURS = ("#f06d00", "#d414b0", "#1668e3", "#7a4b00")
_CAPTION_PX, _GAP_PX = 20, 8

Area = tuple[int, int, int, int]


def storyboard(episode: Episode, renderer: PillowRenderer) -> Image.Image:
    page = Image.new("RGB", SIZE, "white")
    pen = ImageDraw.Draw(page)
    question = " ".join(episode.sample.question[:400].split())
    pen.multiline_text(
        (16, 12), textwrap.fill(question, 98, max_lines=2, placeholder=" ..."), _INK, _font(18), spacing=6
    )
    _draw_sources(page, episode, renderer)
    _draw_calls(page, episode, renderer)
    if episode.done:
        outcome, known = judge(episode), bool(episode.sample.answers)
        verdict = (" (right)" if outcome.answer else " (wrong)") if known else ""
        answer = textwrap.shorten(outcome.prediction[:200], 80, placeholder=" ...") or "none"
        colour = (_EVIDENCE if outcome.answer else _WRONG) if known else _INK
        pen.text((16, 546), f"Answer: {answer}{verdict}", colour, _font(18))
        if known:
            terms = "   ".join(f"{name} {value:+.2f}" for name, value in outcome.terms().items())
            pen.text((16, 572), f"Reward:   {terms}", _FAINT, _font(14))
    return page


def _draw_sources(page: Image.Image, episode: Episode, renderer: PillowRenderer) -> None:
    """Draw the originals as the agent first saw them, with the evidence and every call marked."""
    pen, evidence, is_video = ImageDraw.Draw(page), episode.sample.evidence, episode.sample.modality == "video"
    title = "What it was shown" + (", removed after the first call" if episode.dropped else "")
    pen.text((_SOURCE_AREA[0], 78), title, _FAINT, _font(14))
    if evidence.boxes or evidence.frames:
        pen.text((_SOURCE_AREA[2], 78), "evidence", _EVIDENCE, _font(14), anchor="ra")
    views = Episode(episode.spec, episode.settings).originals
    captions = [str(number) if is_video else f"image {number}" for number in range(1, len(views) + 1)]
    for root, (left, top, right, bottom) in enumerate(_paste(page, views, captions, _SOURCE_AREA, renderer), 1):
        images = evidence.box_images or [1] * len(evidence.boxes)
        marks: list[tuple[Sequence[float], str]] = [
            (box, _EVIDENCE) for box, image in zip(evidence.boxes, images, strict=True) if image == root
        ]
        if root in evidence.frames:
            pen.rectangle((left - 3, top - 3, right + 2, bottom + 2), outline=_EVIDENCE, width=3)
        for attempt, colour in zip(episode.attempts, _CALL_COLOURS, strict=False):
            marks += [(picture.root_box, colour) for picture in attempt.pictures if picture.root == root]
        for box, colour in marks:
            x1, y1, x2, y2 = to_pixels(box, (right - left - 1, bottom - top - 1))
            grow = 3 * (colour == _EVIDENCE)  # so that a call on the very same box leaves both visible
            pen.rectangle((left + x1 - grow, top + y1 - grow, left + x2 + grow, top + y2 + grow), None, colour, 3)


def _draw_calls(page: Image.Image, episode: Episode, renderer: PillowRenderer) -> None:
    pen, (left, top, right, bottom) = ImageDraw.Draw(page), _RETURNED_AREA
    if not episode.attempts:
        pen.text((left, 78), "No call was made" if episode.done else "No call yet", _FAINT, _font(14))
        return
    height = (bottom - top + 26) // len(episode.attempts)
    for place, (attempt, colour) in enumerate(zip(episode.attempts, _CALL_COLOURS, strict=False)):
        y = top + place * height
        result = "failed" if attempt.error else "returned"
        pen.text(
            (left, y - 26), f"Call {place + 1}: {' '.join(attempt.call.name[:20].split())} {result}", colour, _font(14)
        )
        pen.multiline_text((left, y), textwrap.fill(attempt.reason, 56, max_lines=4), _WRONG, _font(14))
        captions = [
            f"image {picture.id}: {list(picture.box)}" if picture.box else f"frame {picture.root}"
            for picture in attempt.pictures
        ]
        _paste(
            page, [picture.view for picture in attempt.pictures], captions, (left, y, right, y + height - 26), renderer
        )


def _paste(
    page: Image.Image, views: Sequence[View], captions: Sequence[str], area: Area, renderer: PillowRenderer
) -> list[Area]:
    """Lay views out in the grid that shows the first one largest, and return where each went."""
    if not views:
        return []

    def cell(columns: int) -> Size:
        return (area[2] - area[0] + _GAP_PX) // columns, (area[3] - area[1]) // math.ceil(len(views) / columns)

    def zoom(size: Size, columns: int) -> float:
        return min((cell(columns)[0] - _GAP_PX) / size[0], (cell(columns)[1] - _CAPTION_PX - 4) / size[1])

    columns = max(range(1, len(views) + 1), key=lambda columns: zoom(views[0].size, columns))
    pen, placed = ImageDraw.Draw(page), []
    row_px = round(max(view.size[1] * zoom(view.size, columns) for view in views)) + _CAPTION_PX + 4
    for place, (view, pixels, caption) in enumerate(zip(views, renderer.render(views), captions, strict=True)):
        scale = zoom(view.size, columns)
        width, height = (max(1, round(side * scale)) for side in view.size)
        x, y = area[0] + place % columns * cell(columns)[0], area[1] + place // columns * row_px
        method = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.LANCZOS  # keep big pixels honest
        page.paste(Image.fromarray(pixels).resize((width, height), method), (x, y))
        if pen.textlength(caption, _font(12)) <= cell(columns)[0]:
            pen.text((x, y + height + 4), caption, _FAINT, _font(12))
        placed.append((x, y, x + width, y + height))
    return placed


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
