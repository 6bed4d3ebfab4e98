"""Reading dates and durations in a graph, as ``cell_text.h`` and ``spelling.pxd`` do."""

from functools import reduce
from typing import Any

import numpy as np

from mpips._onnx.graph import Graph, Value
from mpips._onnx.ids import NO_VALUE
from mpips._onnx.rewriting import END, TRIMMING, Rule, anywhere, rewritten

_MONTHS = (
    *("january", "february", "march", "april", "may", "june", "july", "august"),
    *("september", "october", "november", "december"),
)
_MONTH = "(?i:{})".format("|".join(it[:n] for it in _MONTHS for n in range(3, len(it) + 1)))
_MARKS = "[-/., ]+"
_YEAR_FIRST = r"\d{4}(-\d\d?-|/\d\d?/|\.\d\d?\.)\d\d?"
_YEAR_LAST = r"\d\d?(-\d\d?-|/\d\d?/|\.\d\d?\.)\d{4}"
_NAMED = rf"(\d\d?{_MARKS}{_MONTH}|{_MONTH}{_MARKS}\d\d?){_MARKS}\d{{4}}"
_MINUTES = r":[0-5]\d(:([0-5]\d|60)(\.\d{1,9})?)? *"
_HALVES, _UTC = ("AM", "PM", "am", "pm"), ("UTC", "utc", "Z", "z")
_ZONE = r"[+-]\d\d(:?\d\d)?"
_TIME = rf"([01]?\d|2[0-4]){_MINUTES}({'|'.join((*_HALVES, *_UTC, _ZONE))})?"
_DATE = f"({_YEAR_FIRST}|{_YEAR_LAST})([T ]{_TIME})?|{_NAMED}( {_TIME})?"
_CLOCK = rf"\d{{1,9}}{_MINUTES}({'|'.join(_HALVES)})?"
_DURATION = rf"-?(\d{{1,9}} days?,? *\+?({_CLOCK})?|{_CLOCK})"

_TO_BLANKS = (
    [anywhere(mark, " ") for mark in ("days", "day", ",", "/", "+")]
    + [anywhere(word + END, END) for word in _HALVES + _UTC],
    [anywhere(mark, " ") for mark in "-:."] + [Rule(r".*\dT\d.*", "T", " ")],
)
_POWERS = 10 ** np.arange(10)


def time_seconds(graph: Graph, cells: Value, order: str) -> tuple[Value, Value]:
    """Return seconds since 1970, or NaN; and which cells it cannot read."""
    text = _Numbers(graph, cells, _DATE, "1970-01-01")
    first, second, third = map(text.number, range(3))
    is_year_first, is_named = text.has(f"{_YEAR_FIRST}.*"), text.has(f"{_NAMED}.*")
    is_day_first = graph.Or(text.has(r"\d\d?\..*"), order == "d")
    unsure: Any = False
    if order == "?":
        is_day_first = graph.Or(is_day_first, graph.Greater(first, 12))
        is_clear = is_year_first, is_named, is_day_first, graph.Greater(second, 12)
        unsure = graph.Not(reduce(graph.Or, is_clear, graph.Equal(first, second)))
    named: Any = 0
    for number, name in enumerate(_MONTHS, 1):
        named = graph.Where(text.has(f"(?i).*{name[:3]}.*"), number, named)
    month = graph.Where(graph.Or(is_year_first, is_day_first), second, first)
    month = graph.Where(is_named, named, month)
    day = graph.Where(is_named, graph.Add(first, second), graph.Where(is_day_first, first, second))
    day, year = graph.Where(is_year_first, third, day), graph.Where(is_year_first, first, third)
    for value, highest in (month, 12), (day, 31):
        unsure = reduce(graph.Or, [graph.Less(value, 1), graph.Greater(value, highest)], unsure)
    midnight = graph.cast(graph.Mul(_days(graph, year, month, day), 86400), float)
    seconds = graph.Add(midnight, graph.Sub(text.clock(3), _zone_seconds(graph, text)))
    return text.result(seconds), graph.Or(text.unread, unsure)


def duration_seconds(graph: Graph, cells: Value) -> tuple[Value, Value]:
    """As ``time_seconds``."""
    text = _Numbers(graph, cells, _DURATION, "0:00")
    has_days, sign = text.has(".*day.*"), graph.Where(text.has("-.*"), -1.0, 1.0)
    days = graph.Mul(graph.cast(text.number(0), float), graph.Mul(sign, 86400.0))
    seconds = graph.Where(has_days, graph.Add(days, text.clock(1)), graph.Mul(sign, text.clock(0)))
    return text.result(seconds), text.unread


class _Numbers:
    """The runs of digits in cells that match ``pattern``. Other cells count as ``stand_in``."""

    def __init__(self, graph: Graph, cells: Value, pattern: str, stand_in: str) -> None:
        cells = rewritten(graph, cells, TRIMMING)
        self._graph, self._is_read = graph, graph.matches(cells, pattern)
        self.unread = graph.Not(graph.Or(self._is_read, graph.matches(cells, NO_VALUE)))
        self._text = graph.Where(self._is_read, cells, stand_in)
        words = graph.split(graph.join(rewritten(graph, self._text, *_TO_BLANKS), " 0" * 7))
        words = graph.Where(graph.matches(words, r"\d+"), words, "0")
        self._numbers = graph.cast(words, np.int64)
        # After a 1, the size of a number tells how many digits it was written with.
        self._marked = graph.cast(graph.join("1", words), np.int64)
        self.has_seconds, self.has_fraction = self.has(r".*\d:\d\d:.*"), self.has(r".*:\d\d\..*")

    def has(self, pattern: str) -> Value:
        return self._graph.matches(self._text, pattern)

    def number(self, place: int) -> Value:
        return self._graph.column(self._numbers, place)

    def clock(self, place: int) -> Value:
        """Return the seconds, to the microsecond, of a time whose hours are at ``place``."""
        graph, hours = self._graph, self.number(place)
        of_half = graph.Add(graph.Mod(hours, 12), graph.Where(self.has("(?i).*pm"), 12, 0))
        hours = graph.Where(self.has("(?i).*[ap]m"), of_half, hours)
        minutes = graph.Add(graph.Mul(hours, 60), self.number(place + 1))
        seconds = graph.Where(self.has_seconds, self.number(place + 2), 0)
        marked = graph.Unsqueeze(graph.column(self._marked, place + 3), [1])
        unit = graph.Gather(_POWERS, graph.count(graph.GreaterOrEqual(marked, _POWERS[1:]), 1))
        ticks = graph.Div(graph.Mul(self.number(place + 3), 10**6), unit)
        fraction = graph.Div(graph.cast(graph.Where(self.has_fraction, ticks, 0), float), 1e6)
        return graph.Add(graph.cast(graph.Add(graph.Mul(minutes, 60), seconds), float), fraction)

    def result(self, seconds: Value) -> Value:
        return self._graph.Where(self._is_read, seconds, np.nan)


def _days(graph: Graph, year: Value, month: Value, day: Value) -> Value:
    """Years start in March here, so that a leap day is the last of its year."""
    years = graph.Sub(year, graph.cast(graph.Less(month, 3), np.int64))
    months = graph.Mod(graph.Add(month, 9), 12)
    leaps = graph.Sub(graph.Add(graph.Div(years, 4), graph.Div(years, 400)), graph.Div(years, 100))
    in_year = graph.Add(graph.Div(graph.Add(graph.Mul(months, 153), 2), 5), day)
    return graph.Sub(reduce(graph.Add, [graph.Mul(years, 365), leaps, in_year]), 719469)


def _zone_seconds(graph: Graph, text: _Numbers) -> Value:
    """Return how far a time such as 14:05+01:00 is ahead of UTC."""

    def after_clock(skipped: int) -> Value:
        no_seconds, no_fraction, both = (text.number(at + skipped) for at in (5, 6, 7))
        return graph.Where(
            text.has_fraction, both, graph.Where(text.has_seconds, no_fraction, no_seconds)
        )

    first, second = after_clock(0), after_clock(1)
    joined = graph.Add(graph.Mul(graph.Div(first, 100), 60), graph.Mod(first, 100))
    minutes = graph.Where(text.has(r".*\d{4}"), joined, graph.Add(graph.Mul(first, 60), second))
    return graph.cast(graph.Mul(minutes, graph.Where(text.has(".*:.*-.*"), -60, 60)), float)
