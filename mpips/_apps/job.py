"""What every training run is told, whatever it trains."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import mpips

if TYPE_CHECKING:
    from mpips.consistency import Consistency
    from mpips.data._files import File
    from mpips.filters import Filter


@dataclass
class Source:
    """Input files and how to read them."""

    paths: tuple[str, ...]
    format: str | None = None
    skip_bad_lines: bool = False
    skipped_lines: int = 0
    """By the last ``read`` that ran to its end."""

    def __bool__(self) -> bool:
        return bool(self.paths)

    def __str__(self) -> str:
        return ", ".join(self.paths[:3]) + ", ..." * (len(self.paths) > 3)

    def read(self, batch_size: int = 2048, part: tuple[int, int] | None = None) -> Iterator[Any]:
        """Yield the batches in file order, or those of share ``part``."""
        from mpips.data import read

        reader = read(self.paths, batch_size=batch_size, part=part, **self._options())
        yield from reader
        self.skipped_lines = reader.skipped_lines

    def dataset(self, ps: mpips.Worker, batch_size: int, cache: bool = True) -> Any:
        """Return the input as a dataset shared out among the workers. Collective."""
        return ps.dataset(
            "train", self.paths, batch_size=batch_size, cache=cache, **self._options()
        )

    def files(self) -> list[File]:
        """Return the files that the paths stand for; raise if one is missing or is a pipe."""
        from mpips.data._files import find_files
        from mpips.data._reader import refuse_pipes

        found = find_files(self.paths) if self else []
        refuse_pipes(found)
        return found

    def _options(self) -> dict[str, Any]:
        return {"format": self.format, "skip_bad_lines": self.skip_bad_lines}


@dataclass(frozen=True)
class Job:
    """The options that every ``mpips train`` command takes."""

    data: Source
    out: Path
    epochs: int
    test: Source = field(default_factory=lambda: Source(()))
    tol: float | None = None
    seed: int = 0
    consistency: Consistency | None = None  # None: the application's own choice
    key_range: mpips.KeyRange | None = None
    admit_after: int = 1
    filters: tuple[Filter, ...] = ()
    init_from: Path | None = None
    servers: int | str = "auto"
    server_memory: int | None = None
    checkpoint_every: float | None = None
    keep_checkpoints: int = 2
    time_limit: float | None = None

    def table_options(self, default_consistency: Consistency) -> dict[str, Any]:
        """Return the arguments of ``ps.table`` for a table keyed by the input's own ids."""
        return {
            "consistency": self.consistency or default_consistency,
            "key_range": self.key_range,
            "admit_after": self.admit_after,
            "filters": self.filters,
        }
