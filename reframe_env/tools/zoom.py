"""`zoom`: new frames from a span of a video, which the candidate frames may have missed."""

import random
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

from reframe_env.media import scenes, videos
from reframe_env.rules.attempt import Call, Picture, Refusal, ToolAction
from reframe_env.rules.settings import Settings
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import Arguments, Render, Tool, ToolResult
from reframe_env.rules.view import Source, view_of
from reframe_env.tools.spans import Span, expanded_spans, extent, span_iou

_LONGEST_S = 1e9  # also keeps out NaN, infinities, and integers too large for a float


class Zoom(Tool):
    name = "zoom"
    description = (
        "Return new frames, evenly spaced over a span of the video. "
        "A shorter span shows more of what happens between the frames that you have."
    )
    parameters = {  # noqa: RUF012
        "type": "object",
        "properties": {
            "start_s": {"type": "number", "description": "Where the span starts, in seconds."},
            "end_s": {"type": "number", "description": "Where it ends, in seconds."},
        },
        "required": ["start_s", "end_s"],
    }
    modalities = ("video",)
    needs_times = True
    has_overlap = True

    def check(self, episode: Episode, arguments: Arguments) -> tuple[Picture, ...]:
        start_s, end_s = _read_span(episode, arguments)
        kept = _spans_returned(episode)
        if episode.dropped and not any(a <= start_s and end_s <= b for a, b in kept):
            raise Refusal(
                "video_dropped", "The video is gone. Zoom within a span that a tool returned."
            )
        return ()

    def run(self, episode: Episode, arguments: Arguments, render: Render) -> ToolResult:
        settings = episode.settings
        candidates = episode.sample.sources
        affordable = settings.zoom_tokens // settings.min_selected_frame_tokens
        count = max(1, min(settings.zoom_frames, affordable))
        frames = _frames_in(candidates[0], _read_span(episode, arguments), count, settings)
        budget = min(settings.selected_frame_tokens, settings.zoom_tokens // len(frames))
        times_s = [candidate.time_s or 0.0 for candidate in candidates]
        pictures = []
        for number, frame in enumerate(frames, episode.next_id):
            root = _nearest(times_s, frame.time_s or 0.0) + 1
            pictures.append(Picture(number, view_of(frame, budget, settings), root))
        return ToolResult(tuple(pictures))

    def example(self, rng: random.Random, episode: Episode | None = None) -> ToolAction:
        first_s, last_s = extent(episode.sample) if episode else (0.0, 10.0)
        start_s = rng.uniform(first_s, last_s)
        end_s = rng.uniform(start_s, last_s) + 0.1
        return self._call((round(start_s, 1), round(end_s, 1)))

    def has_evidence(self, episode: Episode) -> bool:
        return bool(episode.sample.evidence.spans_s)

    def canonical(self, episode: Episode) -> tuple[Call, ...]:
        return tuple(map(self._call, dict.fromkeys(expanded_spans(episode))))

    def overlap(self, episode: Episode, arguments: Arguments) -> float:
        asked = _read_span(episode, arguments)
        first_s, last_s = extent(episode.sample)
        truths = (*expanded_spans(episode), *episode.sample.evidence.spans_s)
        return max(span_iou(asked, (max(a, first_s), min(b, last_s))) for a, b in truths)

    def gate_iou(self, settings: Settings) -> float:
        return settings.select_gate_iou

    def _call(self, span: Span) -> Call:
        # A repair is trained on, and models write 12 where Python writes 12.0.
        start_s, end_s = (int(time_s) if time_s.is_integer() else time_s for time_s in span)
        return Call(self.name, {"start_s": start_s, "end_s": end_s})


def _read_span(episode: Episode, arguments: Arguments) -> Span:
    """Return a call's span, cut to the video. A model cannot know just where the video ends."""
    for key in ("start_s", "end_s"):
        value = arguments.get(key)
        if type(value) not in (int, float) or not abs(arguments[key]) < _LONGEST_S:
            raise Refusal("bad_span", "Give start_s and end_s as numbers of seconds, such as 12.5.")
    start_s = float(arguments["start_s"])
    end_s = float(arguments["end_s"])
    if not 0 <= start_s < end_s:
        raise Refusal("bad_span", "Give a span with 0 <= start_s < end_s.")
    first_s, last_s = extent(episode.sample)
    if start_s > last_s or end_s < first_s:
        raise Refusal("span_range", f"The video runs from {first_s:.1f} to {last_s:.1f} seconds.")
    return max(start_s, first_s), min(end_s, last_s)


def _spans_returned(episode: Episode) -> list[Span]:
    spans = []
    for attempt in episode.attempts:
        sources = [picture.view.source for picture in attempt.pictures]
        times_s = [source.time_s for source in sources if source.time_s is not None]
        if times_s and attempt.call.name == Zoom.name:
            spans.append(_read_span(episode, attempt.call.arguments))
        elif times_s:
            spans.append((min(times_s), max(times_s)))
    return spans


def _frames_in(candidate: Source, span: Span, count: int, settings: Settings) -> list[Source]:
    """Return up to `count` different frames of a candidate's video, evenly spaced over a span."""
    if candidate.kind == "video":
        index = videos.index_video(Path(candidate.location), settings)
        return [index.source(frame) for frame in _spread(index.times_s, span, count)]
    times_s = scenes.times_s(candidate.location)
    return [
        Source(candidate.kind, candidate.location, candidate.size, frame, times_s[frame])
        for frame in _spread(times_s, span, count)
    ]


def _spread(times_s: Sequence[float], span: Span, count: int) -> list[int]:
    """Return the frames nearest to the middles of `count` equal parts of a span."""
    start_s, end_s = span
    middles_s = (start_s + (part + 0.5) * (end_s - start_s) / count for part in range(count))
    frames = list(dict.fromkeys(_nearest(times_s, middle_s) for middle_s in middles_s))
    within = [frame for frame in frames if start_s <= times_s[frame] <= end_s]
    return within or frames[:1]  # a span may be shorter than a frame


def _nearest(times_s: Sequence[float], time_s: float) -> int:
    after = min(bisect_left(times_s, time_s), len(times_s) - 1)
    if after and time_s - times_s[after - 1] <= times_s[after] - time_s:
        return after - 1
    return after
