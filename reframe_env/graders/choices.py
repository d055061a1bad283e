"""Finding a question's options, however it lays them out, and the option that an answer names."""

import re
from collections.abc import Mapping
from string import ascii_uppercase

from rapidfuzz.distance import Indel

from reframe_env.graders.markup import plain
from reframe_env.graders.reading import Reading, same_answer
from reframe_env.rules.options import split_options

_MARKER = re.compile(r"(?:^|(?<=[\s?:;,]))(?:\(([A-Za-z])\)|([A-Za-z])(?:\)|[.:,](?!\w\.)))")
_LETTER = r"\( ?([a-z]) ?\)|\[ ?([a-z]) ?\]|([a-z])(?:$|[.):,]| -(?= )|(?= ))"
_LETTER_FIRST = re.compile(
    rf"(?:(?:option|choice|letter|选项?) ?:? ?)?(?:{_LETTER})[.:, ]*+(?:- )?(.*)",
    re.IGNORECASE | re.ASCII,
)
_LETTER_LAST = re.compile(r"(.+) \((?:option )?([a-z])\)", re.IGNORECASE | re.ASCII)
_HEDGE = re.compile(
    r"\b(?:or|either|maybe|perhaps|possibly|probably|not|unsure|both)\b|[?/或]", re.IGNORECASE
)
_LONE_LETTER = re.compile(r"(?<![A-Za-z'])(?:[A-Z]|[b-z](?=\)|$)|a(?=[.)]|$))(?![A-Za-z'-])")
_NUMBER = re.compile(r"\d+")
_ALIKE = 0.7

Options = Mapping[str, Reading]


def find_options(question: str) -> Options:
    """Return the options by letter: lines such as "A. dog", or a run such as "(a) dog (b) cat"."""
    options = split_options(question)[1] or _spelled_out(question)
    return {letter: Reading(text) for letter, text in options.items()}


def letters_named(answer: Reading, options: Options, question: str) -> set[str]:
    """Return the option that an answer names, by its letter or its text.

    An answer that hedges, or whose letter and text disagree, names none. It names several only if
    they have the same text. Where the options are not known, only a letter names one.
    """
    letter, rest = _split_letter(answer.text)
    if letter and not rest and (letter in options or not options):
        return {letter}
    by_text = _with_text(answer, options, question)
    if by_text:
        return by_text
    is_label = bool(letter) and not answer.text[1:2].isspace()
    if letter in options:
        return {letter} if _agrees(Reading(rest), letter, options, question, is_label) else set()
    if not options and is_label and not _HEDGE.search(rest) and not _LONE_LETTER.search(rest):
        return {letter}
    return set()


def _spelled_out(question: str) -> dict[str, str]:
    """Return the last run of markers A, B, C and so on, each with the text up to the next."""
    found: dict[str, str] = {}
    run: dict[str, str] = {}
    for line in map(plain, question.splitlines()):
        last_letter = ""
        start = 0
        for marker in _MARKER.finditer(line):
            letter = (marker[1] or marker[2]).upper()
            if letter == "A":
                run = {}
            elif letter != ascii_uppercase[len(run) : len(run) + 1]:
                continue
            elif last_letter:
                run[last_letter] = line[start : marker.start()].strip().removesuffix(" or")
            last_letter = letter
            start = marker.end()
            run[letter] = ""
            if len(run) > 1:
                found = run
        if last_letter:
            run[last_letter] = line[start:].rstrip("?")
    return found if all(text.strip() for text in found.values()) else {}


def _split_letter(text: str) -> tuple[str, str]:
    """Return the capital letter that an answer starts or ends with, if any, and the rest of it."""
    first = _LETTER_FIRST.fullmatch(text)
    last = _LETTER_LAST.fullmatch(text)
    if first and not (last and first[3]):
        return (first[1] or first[2] or first[3]).upper(), first[4]
    if last:
        return last[2].upper(), last[1]
    return "", text


def _with_text(answer: Reading, options: Options, question: str) -> set[str]:
    """Options may differ only in what is otherwise ignored, as Co and CO do: the nearest wins."""
    exact = {key for key, option in options.items() if option.text == answer.text}
    near = {key for key, option in options.items() if same_answer(answer, option, question)}
    nearer = {key for key in near if options[key].text.casefold() == answer.text.casefold()}
    named = exact or nearer or near
    return named if len({options[key].text for key in named}) == 1 else set()


def _agrees(rest: Reading, letter: str, options: Options, question: str, is_label: bool) -> bool:
    """Return whether the words beside a letter fit its option, or at least do not dispute it.

    Args:
        is_label: Whether the letter is surely an option's, as in "B." and unlike in "A dog".
    """
    named = _with_text(rest, options, question)
    if named:
        return letter in named
    if options[letter].quantities:  # any other word could change a number
        return False
    own = options[letter].text
    others = [option.text for key, option in options.items() if key != letter]
    if own.casefold().startswith(f"{rest.text.casefold()} "):  # cut short
        return True
    remainder, count = _phrase(own).subn(" ", rest.text)
    names_another = any(found.upper() in options for found in _LONE_LETTER.findall(remainder))
    if names_another or _HEDGE.search(remainder):
        return False
    if any(_phrase(text).search(remainder) for text in others):
        return False
    if count:
        return True
    if not is_label or not set(_NUMBER.findall(rest.text)) <= set(_NUMBER.findall(own)):
        return False
    likeness = _likeness(rest.text, own)
    if any(_likeness(rest.text, text) >= max(likeness, _ALIKE) for text in others):
        return False
    # A word or two that are no misspelling are another answer. More are a reason, or a paraphrase.
    return likeness > 0 or len(rest.text.split()) > 2


def _likeness(first: str, second: str) -> float:
    """Return the similarity of two texts up to 1, or 0 if they are not alike."""
    return Indel.normalized_similarity(first, second, processor=str.casefold, score_cutoff=_ALIKE)


def _phrase(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w.-]){re.escape(text)}(?!\w)", re.IGNORECASE)
