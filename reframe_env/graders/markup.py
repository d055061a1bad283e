"""Taking the typesetting off an answer: TeX, Markdown, full-width forms and typographic marks."""

import re
import unicodedata

_MAX_NESTING = 8

_SUPERSCRIPTS = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻]+")
_VULGAR_FRACTION = re.compile("[¼½¾⅐-⅞]")
_FOREIGN_DIGIT = re.compile(r"(?![0-9])\d")
_BEFORE_NFKC = str.maketrans({"º": "°", "˚": "°", "\N{ACUTE ACCENT}": "'", "™": "", "®": ""})
_TO_ASCII = str.maketrans(
    {
        **dict.fromkeys("\u2018\u2019\u02bc\u2032", "'"),
        **dict.fromkeys("“”„«»「」『』《》", '"'),
        **dict.fromkeys("\u2010\u2012\u2013\u2014\u2212", "-"),
        **dict.fromkeys("\u2044\u2215", "/"),
        # Zero-width characters, the soft hyphen and the emoji selector show nothing.
        **dict.fromkeys("\u200b\u200c\u200d\u200e\u200f\u2060\ufeff\xad\ufe0f", ""),
        "。": ".",
        "、": ", ",
        "【": "[",
        "】": "]",
        "\N{ARABIC DECIMAL SEPARATOR}": ".",
        "\N{ARABIC THOUSANDS SEPARATOR}": ",",
        "≤": "<=",
        "≥": ">=",
    }
)

_ARGUMENT = r"\s*+\{([^{}]*+)\}"
_STYLES = r"text[a-z]{0,6}|math[a-z]{2,6}|boxed|fbox|mbox|emph|underline|bm|boldsymbol|operatorname"
_STYLED = re.compile(rf"\\(?:{_STYLES}){_ARGUMENT}")
_FRACTION = re.compile(rf"\\[dtc]?frac(?:{_ARGUMENT}{_ARGUMENT}|\s*+(\d)(\d))")
_ROOT = re.compile(rf"\\sqrt{_ARGUMENT}")
_SCRIPT = re.compile(rf"([_^]){_ARGUMENT}")
_ATOM = re.compile(r"[-+]?(?:[\d.,]+|\\?[^\W\d]+|√\w+)")
_DEGREES = re.compile(r"\^\s*+(?:\\circ\b|\{\s*+\\circ\s*+\})")
_COMMAND = re.compile(r"\\([A-Za-z]++|.)", re.DOTALL)
_GREEK = "alpha beta gamma delta epsilon theta mu pi rho sigma tau phi omega"
_COMMANDS = {
    **{name: unicodedata.lookup(f"GREEK SMALL LETTER {name}") for name in _GREEK.split()},
    **{name.title(): unicodedata.lookup(f"GREEK CAPITAL LETTER {name}") for name in _GREEK.split()},
    **dict.fromkeys(("left", "right", "displaystyle", "bf", "rm", "it", "tt", "!"), ""),
    **dict.fromkeys("()[]", ""),
    **dict.fromkeys((",", ";", ":", " ", "\\", "quad", "qquad"), " "),
    **dict.fromkeys(("circ", "degree", "textdegree"), "°"),
    **dict.fromkeys(("le", "leq"), "<="),
    **dict.fromkeys(("ge", "geq"), ">="),
    **dict.fromkeys(("ne", "neq"), "≠"),
    **dict.fromkeys(("to", "rightarrow"), "→"),
    **{mark: mark for mark in "#$%&_{}*."},
    "lambda": "λ",
    "times": "\N{MULTIPLICATION SIGN}",
    "cdot": "·",
    "div": "÷",
    "pm": "±",
    "approx": "≈",
    "sim": "~",
    "infty": "∞",
    "euro": "€",
    "pounds": "£",
    "yen": "¥",
}
# As in Pandoc, a dollar that comes before a digit closes nothing: "$5 to $10" is money.
_INLINE_MATH = re.compile(r"(?<!\\)\$\$?(?!\s)((?:\\.|[^$\\]){1,500}+)(?<!\s)\$\$?(?!\d)")
_PADDED_MATH = re.compile(r"\$\$?((?:\\.|[^$\\])++)\$\$?")
_EMPHASIS = re.compile(
    r"(?<![A-Za-z0-9*_`])(\*{1,3}|_{1,2}|`{1,3})([^*`]{1,500}?)\1(?![A-Za-z0-9])"
)
_RAISED_ORDINAL = re.compile(r"(?<=\d)\^(st|nd|rd|th)\b")
_DECADE = re.compile(r"(?<=\d0)'s\b")
_TIE = re.compile(r"(?<=\w)~(?=[^\W\d])")


def plain(text: str) -> str:
    """Return what a reader sees in a text, on one line and in its own case."""
    text = _without_tex(_as_ascii(text).strip())
    for _ in range(2):  # bold may hold italics or code
        text = _EMPHASIS.sub(r"\2", text)
    return " ".join(_DECADE.sub("s", text).split())


def _as_ascii(text: str) -> str:
    if text.isascii():
        return text
    # NFKC alone would turn 10² into 102, and 1½ into 11/2.
    text = _SUPERSCRIPTS.sub(r"^\g<0>", text)
    text = _VULGAR_FRACTION.sub(r" \g<0>", text)
    text = unicodedata.normalize("NFKC", text.translate(_BEFORE_NFKC))
    text = _FOREIGN_DIGIT.sub(lambda digit: str(int(digit[0])), text)
    return text.translate(_TO_ASCII)


def _without_tex(text: str) -> str:
    whole = _PADDED_MATH.fullmatch(text)
    text = whole[1] if whole else _INLINE_MATH.sub(r"\1", text)
    text = _DEGREES.sub("°", text).replace("{,}", ",")
    for _ in range(_MAX_NESTING):  # each pass resolves the innermost braces
        if "{" not in text and "frac" not in text:
            break
        text = _STYLED.sub(r"\1", text)
        text = _SCRIPT.sub(lambda found: found[1] + _grouped(found[2]), text)
        text = _ROOT.sub(lambda found: "√" + _grouped(found[1]), text)
        text = _FRACTION.sub(_as_quotient, text)
    text = _COMMAND.sub(lambda found: _COMMANDS.get(found[1], found[0]), text)
    text = _RAISED_ORDINAL.sub(r"\1", text)
    return _TIE.sub(" ", text).replace("{", "").replace("}", "")


def _as_quotient(found: re.Match[str]) -> str:
    above = _grouped(found[3] or found[1])
    below = _grouped(found[4] or found[2])
    follows_digit = found.string[max(0, found.start() - 1) : found.start()].isdigit()
    gap = " " if follows_digit else ""  # a mixed number
    return f"{gap}{above}/{below}"


def _grouped(text: str) -> str:
    text = text.strip()
    return text if _ATOM.fullmatch(text) else f"({text})"
