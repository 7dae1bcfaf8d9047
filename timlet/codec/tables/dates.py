"""Dates and times of day in a table's cells, and the few numbers that a network takes for one."""

import re
import warnings
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

Order: TypeAlias = Literal["day first", "month first"]
Part: TypeAlias = Literal["days", "season", "weekday", "hour"]

DAY = 86400.0
_PERIODS = {"season": 365.2425 * DAY, "weekday": 7 * DAY, "hour": DAY}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?"
_YEAR = r"(?:[12]\d{3}|9999|0001)"
_YEAR_FIRST = rf"{_YEAR}([-/.])\d\d?\1\d\d?|[12]\d{{3}}-[01]\d"
_YEAR_LAST = rf"\d\d?([-/])\d\d?\2(?:{_YEAR}|\d\d)|\d\d?\.\d\d?\.{_YEAR}|\d\d\.\d\d\.\d\d"
_WITH_MONTH = rf"\d\d?[- ]{_MONTH}[- ](?:[12]\d)?\d\d|{_MONTH} \d\d?,? [12]\d{{3}}"
_DATE = re.compile(
    rf"(?:{_YEAR_FIRST}|{_YEAR_LAST}|{_WITH_MONTH})(?:[T ,]+{_TIME} ?(?:Z|UTC|[-+]\d\d:?\d\d)?)?|{_TIME}", re.I | re.A
)


def is_date(word: str) -> bool:
    return bool(_DATE.fullmatch(word.strip()))


def is_time_of_day(word: str) -> bool:
    return bool(re.fullmatch(_TIME, word.strip(), re.I))


def has_order(word: str) -> bool:
    """Whether a date starts with a number that may be its day or its month."""
    return bool(re.match(r"\s*\d\d?[-/.]\d", word))


def seconds_of(words: Sequence[str], order: Order) -> NDArray[np.float64]:
    """Seconds since 1970, with NaN for a word that is no date. A time with a zone counts as its UTC."""
    import pandas as pd  # slow to import

    seconds = np.full(len(words), np.nan)
    texts = np.array(words, object)
    unread = np.arange(len(words))
    while example := next((word for word in texts[unread] if is_date(word)), None):
        times = pd.to_datetime(texts[unread], format=_format_of(example.strip(), order), errors="coerce", utc=True)
        found = (times.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        seconds[unread] = found % DAY if is_time_of_day(example) else found
        if np.isnan(found).all():
            break
        unread = unread[np.isnan(found)]
    return seconds


def are_placeholders(seconds: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Databases write the year 1 or 9999 for no date, or for no end."""
    first, last = np.array(["0002", "9999"], "datetime64[s]").astype(np.float64)
    return (seconds < first) | (seconds >= last)


def _format_of(example: str, order: Order) -> str:
    """A format for `to_datetime`. One that is spelt out never swaps day and month to make a date fit."""
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}", example):
        return "mixed" if example[-1] in "mM" else "ISO8601"
    if not (date := re.match(r"\d\d?([-/.])\d\d?\1(\d+)", example)):
        return "mixed"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        time = guess_datetime_format(f"2001-02-03{example[date.end() :]}") or ""
    parts = ("%d", "%m") if order == "day first" else ("%m", "%d")
    return date[1].join([*parts, "%Y" if len(date[2]) == 4 else "%y"]) + time.removeprefix("%Y-%m-%d")


def parts_for(seconds: NDArray[np.float64]) -> tuple[Part, ...]:
    """The parts that these times can teach: a cycle must come round twice, and they must be finer than it is."""
    if not len(seconds):
        return ("days",)
    span, parts = np.ptp(seconds), list[Part]()
    if seconds.min() >= 0 and seconds.max() < DAY:
        return ("hour",)
    if span >= 2 * _PERIODS["season"]:
        parts.append("season")
    if span >= 2 * _PERIODS["weekday"]:
        parts.append("weekday")
    if span >= 2 * DAY and np.ptp(seconds % DAY):
        parts.append("hour")
    return ("days", *parts)


def width_of(parts: Sequence[Part]) -> int:
    return sum(1 if part == "days" else 2 for part in parts)


def as_numbers(seconds: NDArray[np.float64], parts: Sequence[Part], origin: float) -> list[NDArray[Any]]:
    """The days since `origin`, and for each cycle two triangle waves, a quarter of a turn apart.

    Unlike a sine and a cosine, those have the same bits on every system.
    """
    numbers = []
    for part in parts:
        if part == "days":
            numbers.append((seconds - origin) / DAY)
        else:
            numbers += [np.abs((seconds / _PERIODS[part] + shift) % 1 * 4 - 2) - 1 for shift in (0, 0.25)]
    return numbers
