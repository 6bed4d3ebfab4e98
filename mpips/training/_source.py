"""An input of a command, and how to read it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any, Self

from mpips.data import Batch, Columns, Files, RowCounts, read
from mpips.data.files.checksums import digest
from mpips.data.files.file import File, refuse_pipes
from mpips.data.tables.inputs import as_input
from mpips.errors import InputError

_KEPT_BYTES = 128 << 20  # the most that a worker keeps of one input that it scores
_HEAD_STEP, _HEAD_ENTRIES = 256, 1 << 19
_CODES_AT_ONCE = 1 << 19


@dataclass(eq=False)
class Source:
    """Input files, or a table in memory, and how to read them. It is false if there is none."""

    paths: Any = None
    """What ``mpips.data.read`` takes."""
    format: Any = None
    """A format or its name, or ``Columns``; None to detect it."""
    skip_bad_lines: bool = False
    subset: tuple[float, float] | None = None
    last: Any = field(default_factory=lambda: SimpleNamespace(counts=RowCounts(), dialect=None))
    """The ``counts`` and ``dialect`` of the last ``read`` that ran to its end, in any format."""
    _kept: list[tuple[Any, list[Any]]] | None = None  # whole readings, if it is to keep them
    _watch: Any = None  # is shown every batch
    _head: tuple[Any, Batch] | None = None

    @classmethod
    def of(cls, given: Any, format: Any = None, skip_bad_lines: bool = False, **text: Any) -> Self:
        """Return the input that a user has ``given``. ``text`` are the options of ``Files``."""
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
        return bool(self) and not isinstance(self.paths, Files)

    @property
    def is_matrix(self) -> bool:
        """Whether it is a NumPy or SciPy matrix, which has no named columns."""
        return self.in_memory and self.paths.is_matrix

    @property
    def label(self) -> str | None:
        """The name of the column that holds the y of ``(X, y)``."""
        return self.paths.label if self.in_memory else None

    def read_as(self, format: Any) -> Self:
        """Return the same input in another format."""
        return replace(self, format=format)

    def read(
        self, batch_size: int = 2048, part: tuple[int, int] | None = None, **options: Any
    ) -> Iterator[Any]:
        """Yield the batches in file order, or those of share ``part``. A wide table's are small."""
        if isinstance(self.format, Columns) and self.format.fitted:
            fitting = _CODES_AT_ONCE // max(self.format._decided.entries, 1)
            batch_size = min(batch_size, max(fitting, 16))
        options = self._reader_options() | options | {"batch_size": batch_size, "part": part}
        for earlier, batches in self._kept or ():
            if earlier == options:
                yield from batches
                return
        batches, room = [], -1 if self._kept is None else _KEPT_BYTES
        for batch in (reader := read(self.paths, **options)):
            if self._watch:
                self._watch.add(batch)
            if room >= 0:
                room -= batch.offsets.nbytes + batch.keys.nbytes + batch.values.nbytes
                batches.append(batch)
            else:
                batches.clear()
            yield batch
        self.last.counts, self.last.dialect = reader.counts, reader.dialect
        if self._kept is not None and room >= 0:
            self._kept.append((options, batches))

    def head(self, rows: int = 1 << 15, **options: Any) -> Batch:
        """Return about so many first ``rows``, or fewer if they are long. All workers agree."""
        asked = self._reader_options() | options | {"rows": rows}
        if not self._head or self._head[0] != asked:
            batches, entries = [], 0
            for batch in self.read(min(rows, _HEAD_STEP), **options):
                batches.append(batch)
                rows, entries = rows - len(batch), entries + len(batch.keys)
                if rows <= 0 or entries >= _HEAD_ENTRIES:
                    break
            if not batches:
                raise InputError(f"there is nothing to train on in {self}")
            self._head = asked, Batch.concatenate(batches)
        return self._head[1]

    def split(self, share: float) -> tuple[Self, Self]:
        """Return a random ``share`` of the rows, always the same, and the rest."""
        return self._subset(0, share), self._subset(share, 1)

    def files(self) -> list[File]:
        """Return the files that the paths stand for; raise if one is missing or is a pipe."""
        refuse_pipes(found := self.paths.find() if isinstance(self.paths, Files) else [])
        return found

    def digest(self) -> str:
        """Tell inputs apart by what they hold and not by name, so that a moved copy resumes."""
        return self.paths.digest if self.in_memory else digest(self.files())

    def _reader_options(self) -> dict[str, Any]:
        return {"format": self.format, "skip_bad_lines": self.skip_bad_lines, "subset": self.subset}

    def _subset(self, start: float, end: float) -> Self:
        return replace(self, subset=(start, end), last=Source().last)
