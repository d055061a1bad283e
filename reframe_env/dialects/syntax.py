"""The layouts in which a model can call any tool by its schema."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from reframe_env.dialects import hermes_calls, qwen_calls
from reframe_env.dialects.messages import JsonToolGuide, ToolGuide
from reframe_env.rules.attempt import Call


class Parser(Protocol):
    def __call__(
        self, block: str, parameters: qwen_calls.Parameters | None = None
    ) -> Call | None: ...


@dataclass(frozen=True, slots=True)
class CallSyntax:
    """One layout of calls.

    Attributes:
        find: Returns the span of a text's first call block.
        parse: Returns the call in a block, if it can be read.
        write: Returns the block for a call.
        guide: The kind of text that explains this layout to a model.
    """

    find: Callable[[str], tuple[int, int] | None]
    parse: Parser
    write: Callable[[Call], str]
    guide: type[ToolGuide]


XML = CallSyntax(qwen_calls.find_block, qwen_calls.parse_block, qwen_calls.write_block, ToolGuide)
JSON = CallSyntax(
    qwen_calls.find_block, hermes_calls.parse_block, hermes_calls.write_block, JsonToolGuide
)
