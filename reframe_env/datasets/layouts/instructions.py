"""Removing what another trainer tells a model about its own format and tools.

Ours are in the system message, and a model that obeyed theirs would be fined. Nothing of a
question may go with them, so a sentence is removed only if every word of it is about format.
"""

import re

from reframe_env.errors import InputError

_TAG = r"</?(?:think|thinking|answer|tool_call|tools|reason|reasoning)>"
_THEIR_TAG = re.compile(_TAG, re.IGNORECASE)
_FORMAT = re.compile(
    rf"{_TAG}|\\+boxed\b|####|\*\*\w+_\w+\*\*|\b\w+_tool\b|step[- ]by[- ]step|internal monologue",
    re.IGNORECASE,
)
_WORDS = """
    a about after all also always an and answer answers are as at be before between box braces by
    call can carefully choice conclude detailed e enclose enclosed end exactly example final finally
    first follow following follows for format formatted g give here i if in include inside into is
    it its last let let's letter line mind must necessary need needed of on only option option's
    otherwise output place placed please present problem process provide put question reason
    reasoning reply respectively respond response result return s should show single solution solve
    step steps strictly tag tags that the then these think thinking this thought thoughts through to
    tool tools us use using with within wrap wrapped write you your
"""
_FORMAT_WORDS = frozenset(_WORDS.split())
# Scripts often add an instruction to a question that has no full stop, or to its last option.
_OPENING = re.compile(r"\b(?:You|Please|Let's|Think|First|Put|Output|Provide|Format|The)\b")
_MAX_INSTRUCTION_CHARS = 500
_BREAK = re.compile(r"((?<=[.?!])(?<!\.\.)(?<!e\.g\.)(?<!i\.e\.)[ \t]+|\n+)")
_MANNER = re.compile(
    r"\b(?:assistant|ai|chatbot|helpful|expert|agent|qwen|brief(?:ly)?|concise(?:ly)?|terse"
    r"|carefully|thinks?|reason(?:ing)?|tools?)\b"
    r"|^(?:please )?(?:answer|solve) the (?:user's |following )?(?:question|problem)s?\W*$",
    re.IGNORECASE,
)
_TOOL_GUIDE = re.compile(r"<tools>|<tool_call>|<code>|```")


def without_instructions(question: str) -> str:
    """Return a question without its sentences on format, or raise if one cannot be told apart."""
    if not _FORMAT.search(question):
        return question
    pieces = _BREAK.split(question)
    kept = ""
    for sentence, gap in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        rest = _before_instruction(sentence)
        if rest or not sentence:
            kept += rest + gap
        elif "\n" in gap and not kept.endswith("\n"):
            kept = kept.rstrip() + gap
    tag = _THEIR_TAG.search(kept)
    if tag:
        raise InputError(
            f"its question asks for {tag[0]}, which is not the format here, in words that cannot "
            "be told from the question's own. Put question=COLUMN after the file's name if a "
            "column has the bare question, or instructions=keep to ask it as it is."
        )
    return kept.strip()


def task_in(system: str) -> str:
    """Return what a system turn says about the task itself, such as the units of an answer."""
    if _TOOL_GUIDE.search(system):
        return ""
    sentences = (sentence.strip() for sentence in _BREAK.split(system)[::2])
    about_the_task = [
        sentence
        for sentence in sentences
        if sentence and not _FORMAT.search(sentence) and not _MANNER.search(sentence)
    ]
    return " ".join(about_the_task)


def _before_instruction(sentence: str) -> str:
    if sentence.endswith("?"):
        return sentence
    earliest = max(0, len(sentence) - _MAX_INSTRUCTION_CHARS)
    for start in (0, *(found.start() for found in _OPENING.finditer(sentence, earliest))):
        rest = sentence[start:]
        words = re.findall(r"\w+(?:'s)?", _FORMAT.sub(" ", rest).lower())
        if _FORMAT.search(rest) and _FORMAT_WORDS.issuperset(words):
            return sentence[:start].rstrip()
    return sentence
