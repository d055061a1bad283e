"""Seeds that depend on what is being drawn, and not on the order or the process."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(parts).encode(), digest_size=8).digest()) >> 1
