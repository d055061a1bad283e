"""Reading an answer that is a date, a time of day, or both."""

import re
from dataclasses import dataclass
from datetime import date

_MAX_CHARS = 80
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_WEEKDAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday"
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3])
} | {"sept": 9}
_WEEKDAYS = {
    spelling: number
    for number, name in enumerate(_WEEKDAY_NAMES.split())
    for spelling in (name, name[:3])
} | {"tues": 1, "thur": 3, "thurs": 3}

_TIME = re.compile(
    r"(?:^|,? (?:at )?|(?<=\d)t)"
    r"(?:(?P<hour>\d\d?)(?:[:h](?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d))?| o'clock"
    r"|(?:\.(?P<dotted>[0-5]\d))?(?= ?[ap]\.?m))"
    r"(?: ?(?P<half>[ap])\.? ?m\.?| ?hrs?)?|(?P<word>noon|midday|midnight))$"
)
_WEEKDAY_LAST = re.compile(rf"(.*\d),? \(?({'|'.join(_WEEKDAYS)})\)?")
_SEASON = re.compile(r"(\d{4}) ?[-/] ?(\d\d|\d{4})")
_FILLER = re.compile(r"(?<=\d)(?:st|nd|rd|th)\b|^on\b|\b(?:the|of)\b")
_FIELD = re.compile(r"\d+|[a-z]+")
_SEPARATORS = re.compile(r"[-/., '年月日]*")
_NUMERIC_DATE = re.compile(r"\d+ ?([-/.]) ?\d+ ?\1 ?\d+|\d\d \d\d \d{4}|\d{4}年\d+月\d+日?")
_NUMERIC_MONTH = re.compile(r"\d\d?[-/]\d{4}|\d{4}(?:[-/]\d\d|年\d\d?月)")


@dataclass(frozen=True, slots=True)
class _Day:
    """A date, of which any part may be left out. A year below 100 leaves out its century."""

    year: int | None = None
    month: int | None = None
    day: int | None = None


@dataclass(frozen=True, slots=True)
class Moment:
    """A date or a time.

    Attributes:
        days: The days that it may mean. Of two, the first puts the day before the month.
        weekday: From 0 for Monday, if it is named.
        time_s: The time since midnight, if it is given.
        only_digits: Whether it is written like 20180125, and so may be no date at all.
    """

    days: tuple[_Day, ...]
    weekday: int | None
    time_s: int | None
    only_digits: bool


def read_moment(text: str) -> Moment | None:
    """Return the date or time that is all of a plain text, or None."""
    if len(text) > _MAX_CHARS:
        return None
    text = text.lower()
    time_s = None
    clock = _TIME.search(text)
    if clock:
        time_s = _seconds(clock)
        if time_s is None:
            return None
        text = text[: clock.start()]
    text = " ".join(_FILLER.sub("", text).split())
    weekday_last = _WEEKDAY_LAST.fullmatch(text)
    if weekday_last:
        text = f"{weekday_last[2]} {weekday_last[1]}"
    first = _FIELD.match(text)
    weekday = _WEEKDAYS.get(first[0]) if first else None
    if first and weekday is not None:
        text = text[first.end() :].lstrip("., ")
    if not text and (weekday is not None or time_s is not None):
        return Moment((_Day(),), weekday, time_s, False)
    days = tuple(day for day in dict.fromkeys(_readings(text)) if _exists(day, weekday))
    return Moment(days, weekday, time_s, text.isdigit()) if days else None


def same_moment(first: Moment, second: Moment) -> bool:
    if first.time_s != second.time_s or (first.only_digits and second.only_digits):
        return False
    # A whole date fixes its weekday, which may then be left out.
    if first.weekday != second.weekday and (
        first.days[0].year is None or None not in (first.weekday, second.weekday)
    ):
        return False
    if len(first.days) > 1 and len(second.days) > 1:
        # Both are open to two readings, so they are read alike: 03/04 is not 04/03.
        return _same_day(first.days[0], second.days[0])
    return any(_same_day(one, other) for one in first.days for other in second.days)


def same_season(first: str, second: str) -> bool:
    """Return whether two texts name the same two years in a row, as 2018/19 and 2018-2019 do."""
    starts = set()
    for text in (first, second):
        found = _SEASON.fullmatch(text)
        if not found or not str(int(found[1]) + 1).endswith(found[2]):
            return False
        starts.add(found[1])
    return len(starts) == 1


def _same_day(first: _Day, second: _Day) -> bool:
    if (first.month, first.day) != (second.month, second.day):
        return False
    if first.year is None or second.year is None or min(first.year, second.year) >= 100:
        return first.year == second.year
    return first.year % 100 == second.year % 100


def _seconds(clock: re.Match[str]) -> int | None:
    if clock["word"]:
        return 0 if clock["word"] == "midnight" else 12 * 3600
    hour = int(clock["hour"])
    if hour > (12 if clock["half"] else 23):
        return None
    if clock["half"]:
        hour = hour % 12 + (12 if clock["half"] == "p" else 0)
    minute = int(clock["minute"] or clock["dotted"] or 0)
    return 3600 * hour + 60 * minute + int(clock["second"] or 0)


def _readings(text: str) -> list[_Day]:
    if not _SEPARATORS.fullmatch(_FIELD.sub("", text)):
        return []
    fields = _FIELD.findall(text)
    numbers = [field for field in fields if field.isdigit()]
    words = [field for field in fields if not field.isdigit()]
    if words:
        return _with_month_name(_MONTHS[words[0]], numbers) if _is_one_month(words) else []
    if re.fullmatch(r"\d{8}", text):
        year_first = _year_first(text[:4], text[4:6], text[6:])
        year_last = _year_last(text[:2], text[2:4], text[4:])
        return [day for day in year_first + year_last if 1900 <= (day.year or 0) < 2100]
    if _NUMERIC_DATE.fullmatch(text):
        if len(numbers[0]) == 4:
            return _year_first(*numbers)
        days = [day for day in _year_last(*numbers) if _exists(day, None)]
        return days or _year_first(*numbers)
    if _NUMERIC_MONTH.fullmatch(text):
        month, year = sorted(map(int, numbers))
        return [_Day(year, month)]
    if re.fullmatch(r"\d\d?月\d\d?日", text):
        return [_Day(None, int(numbers[0]), int(numbers[1]))]
    return []


def _is_one_month(words: list[str]) -> bool:
    return len(words) == 1 and words[0] in _MONTHS


def _with_month_name(month: int, numbers: list[str]) -> list[_Day]:
    values = [int(number) for number in numbers]
    match [len(number) for number in numbers]:
        case []:
            return [_Day(None, month)]
        case [4]:
            return [_Day(values[0], month)]
        case [1 | 2]:
            return [_Day(None, month, values[0])]
        case [1 | 2, 2 | 4]:
            return [_Day(values[1], month, values[0])]
        case [4, 1 | 2]:
            return [_Day(values[0], month, values[1])]
    return []


def _year_first(year: str, month: str, day: str) -> list[_Day]:
    if len(year) not in (2, 4) or max(len(month), len(day)) > 2:
        return []
    return [_Day(int(year), int(month), int(day))]


def _year_last(first: str, second: str, year: str) -> list[_Day]:
    return _year_first(year, second, first) + _year_first(year, first, second)


def _exists(day: _Day, weekday: int | None) -> bool:
    year = day.year or 0
    try:
        # 2000 is a leap year, so 29 February exists where no year is given.
        found = date(
            year if year >= 100 else 2000 + year, day.month or 0, 1 if day.day is None else day.day
        )
    except ValueError:
        return False
    is_whole = year >= 100 and day.day is not None
    return weekday is None or not is_whole or found.weekday() == weekday
