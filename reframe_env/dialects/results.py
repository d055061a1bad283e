"""What a model is told of a call's result. None of it is markup, so a tool's text stays text."""

from reframe_env.dialects.base import Dialect
from reframe_env.dialects.messages import Part
from reframe_env.rules.attempt import Attempt
from reframe_env.rules.state import Episode
from reframe_env.rules.tools import Line, known


def result_parts(episode: Episode, attempt: Attempt, dialect: Dialect) -> list[Part]:
    """Return the error, or else each picture after the lines about it, and then the tool's text."""
    if attempt.error:
        return _non_empty([dialect.say("error_result", reason=_reason(attempt, dialect))])
    tool = known(episode.settings)[attempt.call.name]
    timed = bool(dialect.true_times(episode))
    parts = _non_empty([_say(tool.heading(episode, attempt), dialect)])

    def add_line(text: str) -> None:
        if text:
            parts.append("\n" + text if parts else text)

    for picture in attempt.pictures:
        add_line(picture.caption)
        add_line(_say(tool.label(episode, attempt, picture), dialect))
        time_s = picture.view.source.time_s
        if timed and picture.box is None and time_s is not None:  # a whole frame
            parts += _non_empty([dialect.say("frame_time", seconds=f"{time_s:.1f}")])
        parts.append(picture.view)
    add_line(attempt.output)
    return parts or _non_empty([dialect.say("empty_result")])


def dropout_notice(episode: Episode, place: int, dialect: Dialect) -> list[Part]:
    """Return the notice that the originals are gone, if the attempt at `place` removed them."""
    if place != episode.dropped_at:
        return []
    is_video = episode.sample.modality == "video"
    notice = dialect.say("video_dropped" if is_video else "images_dropped")
    return ["\n" + notice] if notice else []


def _reason(attempt: Attempt, dialect: Dialect) -> str:
    """Return why a call failed, in the prompt file's words if it has any for this error."""
    key = f"{attempt.error}_error"
    if key not in dialect.prompts:
        return attempt.reason
    return dialect.say(key, reason=attempt.reason, max_boxes=dialect.settings.max_boxes)


def _say(line: Line | None, dialect: Dialect) -> str:
    return dialect.say(line.key, **line.fields) if line else ""


def _non_empty(texts: list[str]) -> list[Part]:
    return [text for text in texts if text]
