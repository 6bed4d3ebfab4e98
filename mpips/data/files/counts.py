"""Accounting for every row: it is read, passed over, skipped, or the cause of an error."""

from collections.abc import Callable
from dataclasses import dataclass

from mpips.errors import InputError

SKIP_ADVICE = "mend the line, or skip such lines with --skip-bad-lines (skip_bad_lines=True)"


@dataclass(frozen=True)
class RowCounts:
    """Rows that were ``read``, ``passed_over`` since they hold no data, or ``skipped`` as bad."""

    read: int = 0
    passed_over: int = 0
    skipped: int = 0

    def __add__(self, other: "RowCounts") -> "RowCounts":
        return RowCounts(
            self.read + other.read,
            self.passed_over + other.passed_over,
            self.skipped + other.skipped,
        )


@dataclass
class Tally:
    """Counts the rows that a reader leaves out."""

    skip_bad_lines: bool = False
    passed_over: int = 0
    skipped: int = 0

    def reject(self, count: int, error_of_first: Callable[[], InputError]) -> None:
        if count and not self.skip_bad_lines:
            raise InputError(f"{error_of_first()}; {SKIP_ADVICE}")
        self.skipped += count

    def take(self) -> RowCounts:
        """Return the counts since the last call."""
        counts = RowCounts(0, self.passed_over, self.skipped)
        self.passed_over = self.skipped = 0
        return counts
