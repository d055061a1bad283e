"""Reading the text files that users type: tables, recipes and prompts."""
# ruff: noqa: RUF001

import codecs
import re
from collections.abc import Hashable, Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, Self

import yaml

from reframe_env.errors import InputError

MAX_YAML_BYTES = 2**20
_SAMPLE_LINES = 2000
_SAMPLE_BYTES = 200_000

# What Excel and Notepad write by default around the world.
_CODE_PAGES = (
    *(f"cp{page}" for page in (*range(1250, 1258), 874, 932, 949)),
    "gb18030",
    "big5hkscs",
    "mac_roman",
)
# On a few words chardet's best guess is often wrong, so it counts only above this confidence and twice the next one.
_CONFIDENT = 0.09
_ACCENTED = "[À-ÖØ-öø-ÿŠšŽžŒœŸ]"
# What other code pages turn into when they are read as Windows-1252, and Western European words do not hold.
_NOT_WESTERN = re.compile(
    rf"""[ðþýÐÞÝŸƒˆ˜¤¦¨¯¸]                                 # rare in themselves
    | {_ACCENTED}{{4}} | (?<!\w){_ACCENTED}{{2,}}(?!\w)    # a run of accented letters, or a word of nothing else
    | (?<!\w)[ßâãçëìîïñòôõùûüÿ](?!\w)                      # a lone letter that is no word
    | [a-z]{{2}}[À-ÖØ-ÞŠŽŒ]                                # a capital inside a word
    | [A-Za-z][‚„†‡‰‹›¡¢£¥§©«¬±³¶¹º»¼½¾¿][A-Za-z]          # a sign inside a word
    | {_ACCENTED}[‚„†‡‰‹•¡¢£¥§©«¬±¶¹¼½¾¿] | [†‡‰¢¥¬±¶¹³¼½¾]{_ACCENTED}
    | ^”\W*\w?$                                            # a closing quote that closes nothing
    """,
    re.VERBOSE,
)


class TypedFloat(float):
    """A number that remembers its spelling, so that an answer of 1.10 is not graded as 1.1."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __str__(self) -> str:
        return str(self.text)


class UnknownEncodingError(InputError):
    """A file is not Unicode, and its text does not show which code page it is in.

    Attributes:
        likeliest: The best guess, for a message that offers one.
    """

    likeliest = "cp1252"


def unicode_encoding(head: bytes) -> str | None:
    """Return the encoding that a file's first bytes declare: by a mark, or by the zeros of UTF-16."""
    marks = {
        codecs.BOM_UTF32_LE: "utf-32",
        codecs.BOM_UTF16_LE: "utf-16",
        codecs.BOM_UTF16_BE: "utf-16",
    }
    marks |= {codecs.BOM_UTF32_BE: "utf-32", codecs.BOM_UTF8: "utf-8"}
    if wide := re.match(rb"([^\0]\0){2}|(\0[^\0]){2}", head):
        marks[b""] = "utf-16-le" if wide[1] else "utf-16-be"
    return next((encoding for mark, encoding in marks.items() if head.startswith(mark)), None)


def find_encoding(lines: Iterable[bytes], place: object) -> str:
    """Return the encoding of a file that declares none, from the first of its lines that are not ASCII."""
    sample = list(islice((line for line in lines if not line.isascii()), _SAMPLE_LINES))
    if 4 * sum(map(is_utf8, sample)) >= len(
        sample
    ):  # other text is seldom valid by chance: the rest is damage
        return "utf-8"
    import chardet

    # The cells that are plain ASCII would outweigh the others.
    cells = (
        cell for line in sample for cell in re.split(rb'[,;\t"\r\n]', line) if not cell.isascii()
    )
    data = b"\n".join(cells)
    data = data[: data.find(b"\n", _SAMPLE_BYTES)] if b"\n" in data[_SAMPLE_BYTES:] else data
    readings: dict[str, tuple[str, float]] = {}  # by their text, since code pages overlap
    for guess in chardet.detect_all(data, ignore_threshold=True, include_encodings=_CODE_PAGES):
        if guess["encoding"] and "\ufffd" not in (
            text := data.decode(guess["encoding"], "replace")
        ):
            readings.setdefault(text, (codecs.lookup(guess["encoding"]).name, guess["confidence"]))
    (best, confidence), (_, next_confidence), *_ = (
        *readings.values(),
        ("cp1252", 0.0),
        ("cp1252", 0.0),
    )
    if (
        confidence >= max(_CONFIDENT, 2 * next_confidence)
        and len(readings) > 1
        and not _is_western(data)
    ):
        return best
    western_confidence = readings.get(data.decode("cp1252", "replace"), ("", 0.0))[1]
    if _is_western(data) and confidence < max(_CONFIDENT / 2, 2 * western_confidence):
        return "cp1252"
    shown = [
        f"{text.partition(chr(10))[0][:40]!r} in {name}"
        for text, (name, _) in islice(readings.items(), 3)
    ]
    error = UnknownEncodingError(
        f"{place} is not UTF-8, and its text does not show which encoding it has"
        + (f": it reads {', '.join(shown)}" if shown else "")
        + ". Save it as UTF-8 (in Excel, as CSV UTF-8)."
    )
    error.likeliest = best
    raise error


def is_utf8(line: bytes) -> bool:
    return len(line.decode(errors="ignore").encode()) == len(line)


def _is_western(data: bytes) -> bool:
    """Allow one odd word in twenty, for a name or a formula."""
    text = data.decode("cp1252", "replace")
    words = [word for word in text.split() if not word.isascii()]
    return "\ufffd" not in text and 20 * sum(
        bool(_NOT_WESTERN.search(word)) for word in words
    ) <= len(words)


def decode(data: bytes, place: object, encoding: str | None = None) -> str:
    """Return the text of a file, in the encoding that it declares, or else the one given, or else the one found."""
    encoding = unicode_encoding(data) or encoding or find_encoding(data.splitlines(), place)
    try:
        return data.decode(encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        where = f"{place}, line {line}" if line > 1 else place
        raise InputError(
            f"{where} is not {encoding.upper()} text, which the file is read as. Type that line again, and save the "
            "file as UTF-8 (in Excel, as CSV UTF-8)."
        ) from None


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(
                f"{path} is over the limit of {max_bytes / 2**20:.0f} MB for its kind. Split it."
            )
        return decode(path.read_bytes(), path, encoding)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


class _Loader(yaml.SafeLoader):
    """Reads numbers as people mean them. To PyYAML's own rules `1e-6` is text, `010` is 8 and `1:30` is 90."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if (
                isinstance(key.value, str) and key.value in seen
            ):  # PyYAML would silently keep the last
                raise yaml.MarkedYAMLError(
                    problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        text = super().construct_scalar(node)
        if (
            isinstance(node, yaml.ScalarNode)
            and node.style is None
            and re.fullmatch(r"[“‘].*[”’]", text)
        ):
            raise yaml.MarkedYAMLError(
                problem=f"{text:.60} has curly quotes, not straight ones",
                problem_mark=node.start_mark,
            )
        return text

    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        """What has a leading zero or a colon stays text, which a setting that wants a number reads in base ten."""
        text = node.value
        if ":" in text or re.match(r"[-+]?0[\d_]", text):
            return text
        return (
            self.construct_yaml_int(node)
            if node.tag.endswith("int")
            else self.construct_yaml_float(node)
        )


_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _DECIMAL, list("-+.0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.construct_number)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_number)
_Loader.add_constructor(
    "tag:yaml.org,2002:timestamp", _Loader.construct_scalar
)  # a folder may be named for a day


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the mapping that a YAML file holds."""
    # Text copied from a web page has no-break spaces where it is indented and after its keys.
    text = re.sub(
        r"(?m)^[ \xa0]*([\w.-]+:[ \xa0]+)?",
        lambda lead: lead[0].replace("\xa0", " "),
        read_text(path, MAX_YAML_BYTES),
    )
    try:
        content = yaml.load(text, _Loader)
    except RecursionError:
        raise InputError(
            f"{path} is nested too deeply to be settings. Check that it is the right file."
        ) from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        problem = getattr(error, "problem", "it holds a control character")
        raise InputError(
            f"{place}: {problem}. Correct the YAML there, and indent with spaces."
        ) from None
    if not isinstance(content, dict):
        raise InputError(f"{path} holds no settings. Write them as `key: value` lines.")
    if numbers := [
        key for key, value in content.items() if isinstance(value, float)
    ]:  # `out: 1.10` names a folder
        typed = yaml.load(text, yaml.BaseLoader)
        content |= {
            key: TypedFloat(typed[key]) for key in numbers if _DECIMAL.match(typed.get(key, ""))
        }
    return content


def read_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    """Return `a.b=value` arguments as nested mappings. A value stays text unless it is null, a list or a mapping."""
    keys: dict[str, Any] = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals or not key:
            raise InputError(f"{pair!r} is not a setting. Write it as key=value.")
        try:
            value: Any = (
                yaml.load(text, _Loader) if text == "null" or text.startswith(("[", "{")) else text
            )
        except yaml.YAMLError:
            raise InputError(
                f"{pair!r} has a malformed list or mapping. Write it like [0.9, 0.95]."
            ) from None
        for part in reversed(key.split(".")):
            value = {part: value}
        keys = merge(keys, value)
    return keys


def merge(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(keys)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged
