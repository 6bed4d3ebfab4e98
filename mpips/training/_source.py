"""An input of a command, and how to read it."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import mpips
    from mpips.data._files import File

_KEPT_BYTES = 128 << 20  # the most that a worker keeps of one input that it scores


@dataclass
class _Account:
    skipped_lines: int = 0


@dataclass
class Source:
    """Input files, or a table in memory, and how to read them."""

    paths: Any = ()
    """A tuple of paths, or a ``MemoryTable``."""
    format: Any = None
    """A format's name, or ``Columns``; None to detect it."""
    skip_bad_lines: bool = False
    subset: tuple[float, float] | None = None
    by_identity: bool = False
    """Whether the model picks the ``subset`` out itself, by ``holds``."""
    _account: _Account = field(default_factory=_Account, repr=False)
    _kept: list[tuple[Any, list[Any]]] | None = field(default=None, repr=False)

    @classmethod
    def of(cls, given: Any, format: Any = None, skip_bad_lines: bool = False) -> Source:
        """Return the input that a user has ``given``: paths, a table, or a matrix with labels."""
        from mpips.data._inputs import as_input

        nothing = isinstance(given, tuple | list) and not given
        return cls(() if nothing else as_input(given), format, skip_bad_lines)

    def __bool__(self) -> bool:
        return self.in_memory or bool(self.paths)

    def __str__(self) -> str:
        held_out = self.subset is not None and self.subset[0] == 0
        prefix = "the rows that --valid-share sets aside from " * held_out
        if self.in_memory:
            return f"{prefix}{self.paths}"
        return prefix + ", ".join(self.paths[:3]) + ", ..." * (len(self.paths) > 3)

    @property
    def in_memory(self) -> bool:
        return not isinstance(self.paths, tuple)

    @property
    def is_matrix(self) -> bool:
        return self.in_memory and self.paths.is_matrix

    @property
    def label(self) -> str | None:
        """The name of the column that holds the y of ``(X, y)``."""
        return self.paths.label if self.in_memory else None

    @property
    def skipped_lines(self) -> int:
        """The bad lines that the last finished ``read`` has skipped."""
        return self._account.skipped_lines

    @skipped_lines.setter
    def skipped_lines(self, count: int) -> None:
        self._account.skipped_lines = count

    @property
    def reader_options(self) -> dict[str, Any]:
        """The keywords for ``mpips.data.read``."""
        subset = None if self.by_identity else self.subset
        return {"format": self.format, "skip_bad_lines": self.skip_bad_lines, "subset": subset}

    def read_as(self, format: Any) -> Source:
        """Return the same input in another format. The two share their counts."""
        return replace(self, format=format)

    def read(
        self, batch_size: int = 2048, part: tuple[int, int] | None = None, **options: Any
    ) -> Iterator[Any]:
        """Yield the batches in file order, or those of share ``part``."""
        from mpips.data import read

        key = batch_size, part, self.format, options
        for earlier, batches in self._kept or ():
            if earlier == key:
                yield from batches
                return
        reader = read(self.paths, batch_size=batch_size, part=part, **self.reader_options | options)
        batches, room = [], -1 if self._kept is None else _KEPT_BYTES
        for batch in reader:
            if room >= 0:
                room -= batch.offsets.nbytes + batch.keys.nbytes + batch.values.nbytes
                batches.append(batch) if room >= 0 else batches.clear()
            yield batch
        self.skipped_lines = reader.skipped_lines
        if self._kept is not None and room >= 0:
            self._kept.append((key, batches))

    def holds(self, identities: Any) -> Any:
        """Say which rows are in the ``subset``, given a key for each that equal rows share."""
        import numpy as np

        from mpips.training._numbering import draws

        if not (self.by_identity and self.subset):
            return np.ones(len(identities), bool)
        drawn = draws(identities, 0)
        return (self.subset[0] <= drawn) & (drawn < self.subset[1])

    def _dataset(self, ps: mpips.Worker, name: str, **options: Any) -> Any:
        return ps.dataset(name, self.paths, **self.reader_options | options)

    def split(self, share: float, by_identity: bool = False) -> tuple[Source, Source]:
        """Return a ``share`` of the rows, and the rest."""
        some, rest = (
            replace(self, subset=subset, by_identity=by_identity, _account=_Account())
            for subset in ((0, share), (share, 1))
        )
        return some, rest

    def _cached(self) -> Source:
        """Return the same input, which stays in memory once read if it is small enough."""
        return replace(self, _kept=[])

    def estimate_rows(self) -> int:
        if rows := getattr(self.format, "rows", None):
            return rows
        rows = 0
        for batch in self.read(1 << 14):
            rows += len(batch)
            if rows >= 250_000:
                return max(rows, self.stored_bytes() // 200)
        return rows

    def _without(self, other: Source) -> Source:
        """Return the input without the files that ``other`` has."""
        if self.in_memory or other.in_memory:
            return Source() if self.in_memory and self.digest() == other.digest() else self
        gone = {os.path.realpath(file.path) for file in other.files()}
        files = self.files()
        kept = tuple(file.path for file in files if os.path.realpath(file.path) not in gone)
        return self if len(kept) == len(files) else replace(self, paths=kept)

    def files(self) -> list[File]:
        """Return the files that the paths stand for; raise if one is missing or is a pipe."""
        from mpips.data._files import find_files, refuse_pipes

        found = find_files(self.paths) if self and not self.in_memory else []
        refuse_pipes(found)
        return found

    def stored_bytes(self) -> int:
        return self.paths.nbytes if self.in_memory else sum(file.size for file in self.files())

    def digest(self) -> str:
        """Tell inputs apart by what they hold and not by name, so that a moved copy resumes."""
        from mpips.data._checksums import fingerprints

        if self.in_memory:
            return self.paths.digest
        files = self.files()
        marks = list(zip((file.size for file in files), fingerprints(files), strict=True))
        return hashlib.blake2b(json.dumps(marks).encode(), digest_size=16).hexdigest()
