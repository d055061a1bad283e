"""The version that every stored format carries."""

from reframe_env.errors import InputError


def check_version(stored: object, known: int) -> None:
    if stored != known:
        raise InputError(
            f"it has format version {stored!r}, and this Reframe reads {known}. Upgrade reframe-gym."
        )
