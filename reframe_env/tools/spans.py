"""Evidence in time: the seconds of a video in which the answer can be seen."""

import math

from reframe_env.rules.attempt import Attempt, Picture
from reframe_env.rules.sample import Sample
from reframe_env.rules.state import Episode

Span = tuple[float, float]
_SHORTEST_S = 1.0  # an instant is given this much room, so that a call can overlap it


def extent(sample: Sample) -> Span:
    """Return the times of the first and the last candidate frame."""
    return sample.sources[0].time_s or 0.0, sample.sources[-1].time_s or 0.0


def span_iou(a: Span, b: Span) -> float:
    shared = min(a[1], b[1]) - max(a[0], b[0])
    return shared / (max(a[1], b[1]) - min(a[0], b[0])) if shared > 0 else 0.0


def expanded_spans(episode: Episode) -> list[Span]:
    """Return the evidence spans, widened as boxes are, in tenths of a second within the video."""
    first_s, last_s = extent(episode.sample)
    spans = []
    for start_s, end_s in episode.sample.evidence.spans_s:
        reach_s = max(_SHORTEST_S, (end_s - start_s) * episode.settings.box_expansion) / 2
        middle_s = min(last_s, (start_s + end_s) / 2)
        # Rounded first, or 0.1 + 0.2 would be pushed out to 0.4.
        low = math.floor(round(10 * max(first_s, middle_s - reach_s), 6))
        high = math.ceil(round(10 * min(last_s, middle_s + reach_s), 6))
        spans.append((low / 10, high / 10))
    return spans


def shows_event(episode: Episode, picture: Picture) -> bool:
    """Return whether a picture is of a frame in an expanded span, or of an evidence frame."""
    sample = episode.sample
    source = picture.view.source
    is_candidate = source == sample.sources[picture.root - 1]
    if is_candidate and picture.root in sample.evidence.original_frames:
        return True
    time_s = source.time_s
    return time_s is not None and any(a <= time_s <= b for a, b in expanded_spans(episode))


def falls_between_candidates(sample: Sample) -> bool:
    """Return whether the row has spans, and no candidate frame is in any of them."""
    spans = sample.evidence.spans_s
    times_s = [source.time_s for source in sample.sources if source.time_s is not None]
    return bool(spans) and not any(a <= time_s <= b for a, b in spans for time_s in times_s)


def span_of(attempt: Attempt, sample: Sample) -> list[float] | None:
    """Return the seconds of the video that a call such as `zoom` asked for and got."""
    given = [attempt.call.arguments.get(key) for key in ("start_s", "end_s")]
    ends = [end for end in given if isinstance(end, int | float) and not isinstance(end, bool)]
    if sample.modality != "video" or attempt.error or len(ends) < 2:
        return None
    first_s, last_s = extent(sample)
    return [min(max(end, first_s), last_s) for end in ends]
