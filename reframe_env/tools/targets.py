"""The picture that a call's `target_image` names."""

from reframe_env.rules.attempt import Picture, Refusal
from reframe_env.rules.state import Episode


def find_target(episode: Episode, target: object) -> Picture:
    """Return an original or a returned picture, or refuse.

    On a video, the numbers are those of the candidate frames until a tool has returned a picture.
    From then on 1 is the video itself, which is no picture, and the returned ones follow.
    """
    if type(target) is not int:
        raise Refusal("bad_target_type", "Give target_image as an integer, such as 1.")
    returned = episode.returned
    count = len(episode.sample.sources)
    renumbered = episode.sample.modality == "video" and bool(returned)
    is_original = 1 <= target <= (1 if renumbered else count)
    if is_original and episode.dropped:
        raise Refusal(
            "target_dropped", "The original is gone. Target an image that a tool returned."
        )
    if is_original and not renumbered:
        return Picture(target, episode.originals[target - 1], root=target)
    for picture in returned:
        if picture.id == target:
            return picture
    first = returned[0].id if renumbered or episode.dropped else 1
    last = returned[-1].id if returned else count
    raise Refusal(
        "bad_target", f"There is no such image. Give a target_image from {first} to {last}."
    )


def targets(episode: Episode | None) -> list[int]:
    """Return the numbers that `find_target` accepts now. With no episode, 1 is the safe guess."""
    if episode is None:
        return [1]
    returned = [picture.id for picture in episode.returned]
    if episode.dropped or (episode.sample.modality == "video" and returned):
        return returned
    return [*range(1, len(episode.sample.sources) + 1), *returned]
