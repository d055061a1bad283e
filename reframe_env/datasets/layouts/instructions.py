"""Removing what another trainer tells a model about its own format and tools.

Ours are in the system message, and a model that obeyed theirs would be fined. Nothing of a
question may go with them, so a sentence is removed only if every word of it is about format.
"""

import re
from collections.abc import Callable

from reframe_env.errors import InputError

_TAG = r"</?(?:think|thinking|answer|tool_call|tools|reason|reasoning)>"
_THEIR_TAG = re.compile(_TAG, re.IGNORECASE)
_FORMAT = re.compile(
    rf"{_TAG}|\\\\?boxed\b|####|\*\*\w[^\W_]*_\w+\*\*|\b\w+_tool\b"
    r"|step[- ]by[- ]step|internal monologue",
    re.IGNORECASE,
)
# None may name what a picture shows, as "box", "line" or "word" would.
_WORDS = """
    a about after all also always an and answer answers are as at b be before between braces by c
    call can carefully choice conclude d detailed do e enclose enclosed end ensure etc exactly
    example final finally first follow following follows for format formatted g give here i if in
    include inside into is it its let let's make mind must necessary need needed not of on only or
    otherwise output place placed please present problem process provide put question reason
    reasoning reply respectively respond response result return s short should show solution solve
    start starting step steps strictly sure tag tags that the then these think thinking this thought
    thoughts through to tool tools us use using way with within wrap wrapped write you your
"""
_FORMAT_WORDS = frozenset(_WORDS.split())
# In these phrases, such words are about the reply.
_ANSWER_SHAPE = re.compile(
    r"\b(?:a single|a|one) (?:word|phrase|number|letter)(?: or (?:a )?phrase)?\b"
    r"|\b(?:single )?option(?:'s)? letter\b|\(number\)|\blast line of your\b|\bin a box\b",
    re.IGNORECASE,
)
# Scripts often add an instruction to a question that has no full stop, or to its last option.
_OPENING = re.compile(
    r"(?:You|Please|Let's|Think|First|Put|Output|Provide|Format|The|Use|Give|Return|Respond)\b"
)
_BREAK = re.compile(r"((?<=[.?!])(?<!\.\.)(?<!e\.g\.)(?<!i\.e\.)[ \t]+|\n+)")
_PERSONA = """
    accurate accurately ai alibaba answering asks assistant brief briefly careful chat chatbot clear
    clearly cloud concise concisely conversation created curious expert friendly gives good harmless
    helpful honest human image images keep language large model multimodal picture pictures polite
    precise provides questions qwen smart solves terse thinks useful user user's video videos vision
    visual who
"""
_MANNER_WORDS = _FORMAT_WORDS | frozenset(_PERSONA.split())
_TOOL_GUIDE = re.compile(r"<tools>|<tool_call>|<code>|```python")
_IN_THEIR_TAGS = re.compile(
    r" (?:in|within|inside|between|using) (?:the )?<answer>(?:[ .]*(?:and )?</answer>)?(?: tags?)?",
    re.IGNORECASE,
)


def without_instructions(question: str) -> str:
    """Return a question without its sentences on format, or raise if one cannot be told apart."""
    if not _FORMAT.search(question):
        return question
    kept = _each_sentence(question, _before_instruction)
    tag = _THEIR_TAG.search(kept)
    if tag:
        raise InputError(
            f"its question asks for {tag[0]}, which is not the format here, in words that cannot "
            "be told from the question's own. Put question=COLUMN after the file's name if a "
            "column has the bare question, or instructions=keep to ask it as it is."
        )
    return kept


def task_in(system: str) -> str:
    """Return what a system turn says about the task itself, such as the units of an answer."""
    if _TOOL_GUIDE.search(system):
        return ""
    return _each_sentence(system, _about_the_task)


def _each_sentence(text: str, rest_of: Callable[[str], str]) -> str:
    """Return what `rest_of` leaves of each sentence, on the lines that they were on."""
    pieces = _BREAK.split(text)
    kept = [""]
    for sentence, gap in zip(pieces[::2], [*pieces[1::2], ""], strict=True):
        rest = rest_of(sentence)
        if rest or not sentence:
            kept.append(rest + gap)
        elif "\n" in gap and not kept[-1].endswith("\n"):
            kept[-1] = kept[-1].rstrip() + gap
    return "".join(kept).strip()


def _about_the_task(sentence: str) -> str:
    rest = _IN_THEIR_TAGS.sub("", sentence)  # "Give the price in euros within <answer> tags."
    is_manner = _THEIR_TAG.search(rest) or _MANNER_WORDS.issuperset(_words(rest))
    return "" if is_manner else rest


def _words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'s)?", _FORMAT.sub(" ", text).lower())


def _before_instruction(sentence: str) -> str:
    mark = _FORMAT.search(sentence)
    if not mark or sentence.endswith("?"):
        return sentence
    # From the last opening: what is before it, such as an option "The first", is the question's.
    openings = _OPENING.finditer(sentence, 0, mark.start())
    start = max((found.start() for found in openings), default=0)
    words = _words(_ANSWER_SHAPE.sub(" ", sentence[start:]))
    return sentence[:start].rstrip() if _FORMAT_WORDS.issuperset(words) else sentence
