"""An input of a command, and how to read it."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import mpips
    from mpips.data._files import File

_KEPT_BYTES = 128 << 20  # the most that a worker keeps of one input that it scores


@dataclass
class Source:
    """Input files, or a table in memory, and how to read them."""

    paths: Any = ()
    """A tuple of paths, or a ``MemoryTable``."""
    format: Any = None
    """A format's name, or ``Columns``; None to detect it."""
    skip_bad_lines: bool = False
    subset: tuple[float, float] | None = None
    skipped_lines: int = 0
    """By the last ``read`` that ran to its end."""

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

    def read(
        self, batch_size: int = 2048, part: tuple[int, int] | None = None, **options: Any
    ) -> Iterator[Any]:
        """Yield the batches in file order, or those of share ``part``."""
        from mpips.data import read

        reader = read(self.paths, batch_size=batch_size, part=part, **self._options(), **options)
        yield from reader
        self.skipped_lines = reader.skipped_lines

    def dataset(self, ps: mpips.Worker, name: str, batch_size: int, cache: bool) -> Any:
        """Return the input as a dataset shared out among the workers. Collective."""
        return ps.dataset(name, self.paths, batch_size=batch_size, cache=cache, **self._options())

    def split(self, share: float) -> tuple[Source, Source]:
        """Return a ``share`` of the rows, and the rest."""
        return replace(self, subset=(0, share)), replace(self, subset=(share, 1))

    def cached(self) -> Source:
        """Return the same input, which stays in memory once read if it is small enough."""
        return _Cached(self.paths, self.format, self.skip_bad_lines, self.subset)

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

    def _options(self) -> dict[str, Any]:
        return {"format": self.format, "skip_bad_lines": self.skip_bad_lines, "subset": self.subset}


@dataclass
class _Cached(Source):
    _kept: dict[Any, list[Any]] = field(default_factory=dict)

    def read(
        self, batch_size: int = 2048, part: tuple[int, int] | None = None, **options: Any
    ) -> Iterator[Any]:
        if (batch_size, part) in self._kept:
            yield from self._kept[batch_size, part]
            return
        batches, size = [], 0
        for batch in super().read(batch_size, part, **options):
            size += batch.offsets.nbytes + batch.keys.nbytes + batch.values.nbytes
            if size <= _KEPT_BYTES:
                batches.append(batch)
            else:
                batches.clear()
            yield batch
        if size <= _KEPT_BYTES:
            self._kept[batch_size, part] = batches
