"""An episode as one picture: the source with its boxes, what each call returned, and the answer."""

import math
import textwrap
from collections.abc import Sequence
from functools import cache
from itertools import cycle

from PIL import Image, ImageDraw, ImageFont

from reframe_env.media.renderer import PillowRenderer
from reframe_env.rules.attempt import Attempt, Picture
from reframe_env.rules.geometry import WHOLE, Size, to_pixels
from reframe_env.rules.rewards import reward_of
from reframe_env.rules.sample import Sample
from reframe_env.rules.state import Episode
from reframe_env.rules.view import View

SIZE = (960, 600)  # the same for every episode, so that frames can be recorded as a video
_CARD = (480, 376)
_CARD_SCALE = 2
_INK = "#1c2330"
_FAINT = "#667085"
_LINE = "#d5dae3"
_EVIDENCE = "#0a9b4b"
_WRONG = "#c62828"
_CALL_COLOURS = ("#f06d00", "#d414b0", "#1668e3", "#7a4b00")
_MARGIN = 20
_ARROW = 36
_HEADING = 22
_CAPTION = 17
_GAP = 8
_CALL_ROWS = 4
_CALLS_SHOWN = 16  # the last ones; every call is still outlined on the originals

Area = tuple[int, int, int, int]


def storyboard(episode: Episode, renderer: PillowRenderer) -> Image.Image:
    return _Board(episode, renderer, SIZE).draw()


def side_by_side(episodes: Sequence[Episode], renderer: PillowRenderer) -> Image.Image:
    """Return a row of small storyboards, drawn at twice their size to stay sharp on a page."""
    width, height, gap = (length * _CARD_SCALE for length in (*_CARD, 2 * _GAP))
    row = Image.new("RGBA", (len(episodes) * (width + gap) - gap, height))
    outline = Image.new("L", (width, height))
    ImageDraw.Draw(outline).rounded_rectangle((0, 0, width - 1, height - 1), 24, 255)
    for place, episode in enumerate(episodes):
        card = _Board(episode, renderer, _CARD, _CARD_SCALE).draw()
        ImageDraw.Draw(card).rounded_rectangle(
            (0, 0, width - 1, height - 1), 24, None, _LINE, _CARD_SCALE
        )
        row.paste(card, (place * (width + gap), 0), outline)
    return row


class _Board:
    """Lengths are in points, each of which is `scale` pixels."""

    def __init__(
        self, episode: Episode, renderer: PillowRenderer, size: Size, scale: int = 1
    ) -> None:
        self.episode = episode
        self.renderer = renderer
        self.scale = scale
        self.width, self.height = size
        self.page = Image.new("RGB", (self.width * scale, self.height * scale), "white")
        self.pen = ImageDraw.Draw(self.page)

    def draw(self) -> Image.Image:
        asked, _, options = self.episode.sample.question[:1000].strip().partition("\n")
        lines = self._wrap(asked, 17, self.width - 2 * _MARGIN, 2)
        for row, line in enumerate(lines):
            self._text(_MARGIN, 22 - 6 * len(lines) + 22 * row, line, _INK, 17, bold=True)
        self._text(_MARGIN, 26 + 15 * len(lines), "     ".join(options.splitlines()), _FAINT, 14)
        top = 98
        bottom = self.height - 58
        middle = self.width // 2
        left = middle - _ARROW // 2
        right = middle + _ARROW // 2
        lowest = self._draw_sources((_MARGIN, top, left, bottom))
        self._draw_calls((right, top, self.width - _MARGIN, bottom))
        if self.episode.attempts:
            y = (top + lowest) // 2
            self.pen.line(
                self._px(middle - 3, y - 8, middle + 5, y, middle - 3, y + 8),
                _FAINT,
                3 * self.scale,
                "curve",
            )
        if self.episode.done:
            self._draw_answer(bottom + 6, options.splitlines())
        return self.page

    def _draw_sources(self, area: Area) -> int:
        """Draw the originals, with the evidence and every call. Return where they end."""
        episode = self.episode
        evidence = episode.sample.evidence
        views = Episode(episode.spec, episode.settings).originals
        is_video = episode.sample.modality == "video"
        title = "What it was shown" + (", removed after the first call" if episode.dropped else "")
        self._text(area[0], area[1] - _HEADING, title, _INK, 14)
        if evidence.boxes or evidence.frames:
            self._text(area[2], area[1] - _HEADING + 2, "evidence", _EVIDENCE, 12, anchor="ra")
        captions = [
            str(number) if is_video else f"image {number}" for number in range(1, len(views) + 1)
        ]
        placed = self._paste(views, captions, area)
        for root, (left, top, right, bottom) in enumerate(placed, 1):
            marks = [(box, _EVIDENCE) for box in _evidence_on(root, episode.sample)]
            for attempt, colour in zip(episode.attempts, cycle(_CALL_COLOURS)):
                marks += [
                    (picture.root_box, colour)
                    for picture in attempt.pictures
                    if picture.root == root
                ]
            for box, colour in marks:
                x1, y1, x2, y2 = to_pixels(box, (right - left, bottom - top))
                # Grown, so that a call on the very same box leaves both visible.
                grow = 2 if colour == _EVIDENCE else 0
                self._outline(
                    (left + x1 - grow, top + y1 - grow, left + x2 + grow, top + y2 + grow), colour
                )
        return max(bottom for *_, bottom in placed)

    def _draw_calls(self, area: Area) -> None:
        attempts = self.episode.attempts
        left, top, right, bottom = area
        if not attempts:
            title = "No call was made" if self.episode.done else "No call yet"
            self._text(left, top - _HEADING, title, _FAINT, 14)
            return
        numbered = list(enumerate(attempts, 1))[-_CALLS_SHOWN:]
        columns = math.ceil(len(numbered) / _CALL_ROWS)
        width = (right - left + _GAP) // columns
        height = (bottom - top + _HEADING) // math.ceil(len(numbered) / columns)
        for place, (number, attempt) in enumerate(numbered):
            x = left + place % columns * width
            y = top + place // columns * height
            name = " ".join(attempt.call.name[:20].split())
            if columns > 1:
                title = f"{name} failed" if attempt.error else name
            elif attempt.error:
                title = f"Its {name} call failed"
            else:
                title = f"What its {name} call returned"
            if len(attempts) > 1:
                title = f"{number}. {title}"
            self._text(x, y - _HEADING, "".join(self._wrap(title, 14, width, 1)), _INK, 14)
            colour = _CALL_COLOURS[(number - 1) % len(_CALL_COLOURS)]
            self._draw_result(attempt, colour, (x, y, x + width - _GAP, y + height - _HEADING))

    def _draw_result(self, attempt: Attempt, colour: str, area: Area) -> None:
        left, top, right, bottom = area
        most = 1 if attempt.pictures else 4
        lines = self._wrap((attempt.reason or attempt.text)[:1000], 14, right - left, most)
        for row, line in enumerate(lines):
            self._text(left, top + 18 * row, line, _WRONG if attempt.error else _FAINT, 14)
        views = [picture.view for picture in attempt.pictures]
        captions = [_caption(picture, attempt) for picture in attempt.pictures]
        for placed in self._paste(views, captions, (left, top + 18 * len(lines), right, bottom)):
            self._outline(placed, colour)

    def _draw_answer(self, top: int, options: Sequence[str]) -> None:
        outcome = reward_of(self.episode, self.episode.grade)
        answer = next(
            (line for line in options if line.startswith(f"{outcome.prediction}. ")),
            outcome.prediction,
        )
        answer = "".join(self._wrap(answer[:200], 17, self.width - 220, 1)) or "none"
        if not self.episode.sample.answers:
            self._text(_MARGIN, top, f"Answer: {answer}", _INK, 17, bold=True)
            return
        verdict = "right" if outcome.right else "wrong"
        colour = _EVIDENCE if outcome.right else _WRONG
        self._text(_MARGIN, top, f"Answer: {answer} ({verdict})", colour, 17, bold=True)
        terms = ",  ".join(
            f"{name} {value:.2f}" for name, value in outcome.terms().items() if name != "total"
        )
        self._text(_MARGIN, top + 25, f"Reward {outcome.total:.2f}:  {terms}", _FAINT, 12)

    def _paste(self, views: Sequence[View], captions: Sequence[str], area: Area) -> list[Area]:
        """Lay views out in the grid that shows the first largest, and return where each went."""
        if not views:
            return []
        # Where the pictures would be specks, they get the captions' room too.
        roomy = (area[2] - area[0]) * (area[3] - area[1]) > len(views) * (2 * _CAPTION) ** 2
        below = _CAPTION if roomy else 2
        beside = _GAP if roomy else 2

        def cell(columns: int) -> Size:
            rows = math.ceil(len(views) / columns)
            return (area[2] - area[0] + beside) // columns, (area[3] - area[1]) // rows

        def zoom(size: Size, columns: int) -> float:
            return min((cell(columns)[0] - beside) / size[0], (cell(columns)[1] - below) / size[1])

        columns = max(range(1, len(views) + 1), key=lambda columns: zoom(views[0].size, columns))
        placed = []
        row = round(max(view.size[1] * zoom(view.size, columns) for view in views)) + below
        for place, (view, pixels, caption) in enumerate(
            zip(views, self.renderer.render(views), captions, strict=True)
        ):
            factor = zoom(view.size, columns)
            width, height = (max(1, round(side * factor)) for side in view.size)
            x = area[0] + place % columns * cell(columns)[0]
            y = area[1] + place // columns * row
            # Smoothing would suggest detail that the agent did not get.
            method = Image.Resampling.NEAREST if factor > 2 else Image.Resampling.LANCZOS
            picture = Image.fromarray(pixels).resize(
                (width * self.scale, height * self.scale), method
            )
            self.page.paste(picture, (x * self.scale, y * self.scale))
            if roomy and _font(11).getlength(caption) <= cell(columns)[0]:
                self._text(x, y + height + 2, caption, _FAINT, 11)
            placed.append((x, y, x + width, y + height))
        return placed

    def _wrap(self, text: str, size: int, width: int, most: int) -> list[str]:
        text = " ".join(text.split())
        letters = len(text) * width / max(1.0, _font(size).getlength(text))
        return textwrap.wrap(text, max(8, int(0.95 * letters)), max_lines=most, placeholder=" ...")

    def _text(
        self,
        x: int,
        y: int,
        text: str,
        colour: str,
        size: int,
        *,
        bold: bool = False,
        anchor: str = "la",
    ) -> None:
        font = _font(size * self.scale)
        stroke = 0.2 * self.scale * bold
        self.pen.text(
            (x * self.scale, y * self.scale), text, colour, font, anchor, stroke_width=stroke
        )

    def _outline(self, area: Area, colour: str) -> None:
        x1, y1, x2, y2 = self._px(*area)
        self.pen.rectangle(
            (x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), None, colour, 2 * self.scale + 1
        )

    def _px(self, *lengths: int) -> list[int]:
        return [length * self.scale for length in lengths]


def _evidence_on(root: int, sample: Sample) -> list[Sequence[float]]:
    """Return the evidence's boxes on one image, or on one candidate frame."""
    evidence = sample.evidence
    if sample.modality == "video" and not evidence.box_images:
        # The boxes hold throughout the event, and so are on each of its frames.
        return [*evidence.boxes, WHOLE] if root in evidence.frames else []
    images = evidence.box_images or [1] * len(evidence.boxes)
    boxes = [box for box, image in zip(evidence.boxes, images, strict=True) if image == root]
    return [*boxes, WHOLE] if root in evidence.frames else [*boxes]


def _caption(picture: Picture, attempt: Attempt) -> str:
    time_s = picture.view.source.time_s
    if picture.box is None:
        return f"frame {picture.root}" if attempt.pure or time_s is None else f"{time_s:.1f} s"
    if picture.box == WHOLE:
        return f"image {picture.id}"
    return f"image {picture.id}: {list(picture.box)}"


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
