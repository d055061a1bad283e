"""Tokenizing at three levels of trust, so that a user's text never becomes a control token."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from tokenizers import Tokenizer

Piece = str | int  # text to be spelled out, or a token that has been decided on


class TextCodec:
    """A tokenizer that is told how far to trust a text.

    `spell` finds no added token in it, `split_tags` only those that are not special, such as
    `<tool_call>`, and `split_control` every one.
    """

    def __init__(self, tokenizer: Any) -> None:
        self.backend = tokenizer.backend_tokenizer
        self.size = max(self.backend.get_vocab().values()) + 1
        added = self.backend.get_added_tokens_decoder()
        self.added_ids = {token.content: token_id for token_id, token in added.items()}
        self.special_ids = {token_id for token_id, token in added.items() if token.special}
        self._any_added = _any_of(self.added_ids)
        self._tags = _any_of(token.content for token in added.values() if not token.special)
        bare = json.loads(self.backend.to_str()) | {
            "added_tokens": [],
            "truncation": None,
            "padding": None,
        }
        self._bare = Tokenizer.from_str(json.dumps(bare))
        self.spell = lru_cache(maxsize=4096)(self._spell)
        self.split_control = lru_cache(maxsize=4096)(
            lambda text: self._split(text, self._any_added)
        )
        self.split_tags = lru_cache(maxsize=4096)(lambda text: self._split(text, self._tags))

    def join(self, pieces: Iterable[Piece]) -> tuple[int, ...]:
        """Return ids, spelling neighbouring texts as one, as the tokenizer itself would."""
        ids: list[int] = []
        text = ""
        for piece in pieces:
            if isinstance(piece, str):
                text += piece
            else:
                ids += (*self.spell(text), piece) if text else (piece,)
                text = ""
        return (*ids, *self.spell(text))

    def decode(self, ids: Iterable[int]) -> str:
        return self.backend.decode(list(ids), skip_special_tokens=False)

    def _spell(self, text: str) -> tuple[int, ...]:
        return tuple(
            self._bare.encode(text.encode(errors="replace").decode(), add_special_tokens=False).ids
        )

    def _split(self, text: str, tokens: re.Pattern[str]) -> tuple[Piece, ...]:
        return tuple(
            self.added_ids[part] if n % 2 else part
            for n, part in enumerate(tokens.split(text))
            if part
        )


def _any_of(words: Iterable[str]) -> re.Pattern[str]:
    return re.compile(
        f"({'|'.join(map(re.escape, sorted(words, key=len, reverse=True))) or '(?!)'})"
    )
