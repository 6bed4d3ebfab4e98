"""An input of a command, and how to read it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import mpips
from mpips.errors import InputError

if TYPE_CHECKING:
    from mpips.data import Batch, RowCounts
    from mpips.data.files.file import File

_KEPT_BYTES = 128 << 20  # the most that a worker keeps of one input that it scores
_HEAD_ROWS, _HEAD_ENTRIES = 1 << 15, 1 << 19


@dataclass
class _Account:
    counts: RowCounts | None = None
    dialect: str | None = None


@dataclass
class Source:
    """Input files, or a table in memory, and how to read them. It is false if there is none."""

    paths: Any = None
    """What ``mpips.data.read`` takes."""
    format: Any = None
    """A format or its name, or ``Columns``; None to detect it."""
    skip_bad_lines: bool = False
    subset: tuple[float, float] | None = None
    _account: _Account = field(default_factory=_Account, repr=False)
    _kept: list[tuple[Any, list[Any]]] | None = field(default=None, repr=False)
    _watch: Any = field(default=None, repr=False)
    _head: tuple[Any, Batch] | None = field(default=None, init=False, repr=False)

    @classmethod
    def of(
        cls, given: Any, format: Any = None, skip_bad_lines: bool = False, **text: Any
    ) -> Source:
        """Return the input that a user has ``given``. ``text`` are the options of ``Files``."""
        from mpips.data.tables.inputs import as_input

        nothing = isinstance(given, tuple | list) and not given
        return cls(None if nothing else as_input(given, **text), format, skip_bad_lines)

    def __bool__(self) -> bool:
        return self.paths is not None

    def __str__(self) -> str:
        held_out = self.subset is not None and self.subset[0] == 0
        return "the rows that --valid-share sets aside from " * held_out + str(self.paths)

    @property
    def in_memory(self) -> bool:
        """Whether the data is a frame or a matrix, and not files."""
        return bool(self) and not isinstance(self.paths, mpips.data.Files)

    @property
    def is_matrix(self) -> bool:
        """Whether it is a NumPy or SciPy matrix, which has no named columns."""
        return self.in_memory and self.paths.is_matrix

    @property
    def label(self) -> str | None:
        """The name of the column that holds the y of ``(X, y)``."""
        return self.paths.label if self.in_memory else None

    @property
    def counts(self) -> RowCounts:
        """The rows of the last ``read`` that ran to its end."""
        return self._account.counts or mpips.data.RowCounts()

    @property
    def skipped_lines(self) -> int:
        return self.counts.skipped

    @skipped_lines.setter
    def skipped_lines(self, count: int) -> None:
        self._account.counts = replace(self.counts, skipped=count)

    def read_as(self, format: Any) -> Source:
        """Return the same input in another format. The two share their ``counts``."""
        return replace(self, format=format)

    def read(
        self, batch_size: int = 2048, part: tuple[int, int] | None = None, **options: Any
    ) -> Iterator[Any]:
        """Yield the batches in file order, or those of share ``part``."""
        key = batch_size, part, self.format, options
        for earlier, batches in self._kept or ():
            if earlier == key:
                yield from batches
                return
        options = self._reader_options() | options
        reader = mpips.data.read(self.paths, batch_size=batch_size, part=part, **options)
        batches, room = [], -1 if self._kept is None else _KEPT_BYTES
        for batch in reader:
            if self._watch:
                self._watch.add(batch)
            if room >= 0:
                room -= batch.offsets.nbytes + batch.keys.nbytes + batch.values.nbytes
                batches.append(batch)
            else:
                batches.clear()
            yield batch
        self._account.counts, self._account.dialect = reader.counts, reader.dialect
        if self._kept is not None and room >= 0:
            self._kept.append((key, batches))

    def head(self, **options: Any) -> Batch:
        """Return the first rows, enough to judge the data by. All workers get the same."""
        if not self._head or self._head[0] != (self.format, options):
            batches, rows, entries = [], 0, 0
            for batch in self.read(256, **options):
                batches.append(batch)
                rows, entries = rows + len(batch), entries + len(batch.keys)
                if rows >= _HEAD_ROWS or entries >= _HEAD_ENTRIES:
                    break
            if not rows:
                raise InputError(f"there is nothing to train on in {self}")
            self._head = (self.format, options), mpips.data.Batch.concatenate(batches)
        return self._head[1]

    def split(self, share: float) -> tuple[Source, Source]:
        """Return a random ``share`` of the rows, always the same, and the rest."""
        return self._subset(0, share), self._subset(share, 1)

    def files(self) -> list[File]:
        """Return the files that the paths stand for; raise if one is missing or is a pipe."""
        from mpips.data.files.file import refuse_pipes

        refuse_pipes(found := self.paths.find() if self and not self.in_memory else [])
        return found

    def digest(self) -> str:
        """Tell inputs apart by what they hold and not by name, so that a moved copy resumes."""
        from mpips.data.files.checksums import digest

        return self.paths.digest if self.in_memory else digest(self.files())

    def _reader_options(self) -> dict[str, Any]:
        return {"format": self.format, "skip_bad_lines": self.skip_bad_lines, "subset": self.subset}

    def _subset(self, start: float, end: float) -> Source:
        return replace(self, subset=(start, end), _account=_Account())

    def _cached(self) -> Source:
        """Return the same input, which stays in memory once read if it is small enough."""
        return replace(self, _kept=[])

    def _without(self, other: Source) -> Source:
        """Return the input without the files of ``other``; itself, if it has none of them."""
        if self.in_memory or other.in_memory:
            return Source() if self.in_memory and self.digest() == other.digest() else self
        rest = self.paths.without(other.paths)
        if len(rest.find()) == len(self.files()):
            return self
        return replace(self, paths=rest if rest.find() else None)
