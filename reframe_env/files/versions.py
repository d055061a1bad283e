"""The version that every stored format carries."""

from reframe_env.errors import InputError


def check_version(stored: object, known: int) -> None:
    """Refuse a format that is later than `known`. The caller must read every earlier one."""
    if stored not in range(1, known + 1):
        raise InputError(
            f"it has format version {stored!r}, and this Reframe reads {known}. "
            "Upgrade reframe-gym."
        )
