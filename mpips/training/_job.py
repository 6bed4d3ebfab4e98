"""What every training run is told, whatever it trains."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpips.training._source import Source

if TYPE_CHECKING:
    import mpips
    from mpips.consistency import Consistency
    from mpips.data import Columns
    from mpips.filters import Filter

__all__ = ["Job", "Source"]


@dataclass(frozen=True)
class Job:
    """The values of the options that ``mpips train`` commands share."""

    data: Source
    """All training rows, those set aside for validation included."""
    out: Path
    epochs: int = 0
    """0 if it was not given; an application then sees the most that the run may take."""
    test: Source = field(default_factory=Source)
    valid: Source = field(default_factory=Source)
    valid_share: float | None = None
    patience: int | None = None
    reads_features: bool = False
    """Whether the input is labelled rows of features, and not ratings or documents."""
    columns: Columns | None = None
    """What --label, --text and so on ask for. Once fitted, they are the inputs' ``format``."""
    tol: float | None = None
    seed: int = 0
    consistency: Consistency | None = None  # None: the application's own choice
    key_range: mpips.KeyRange | None = None
    admit_after: int = 1
    max_rows: int | None = None
    expire_after: int | None = None
    storage: str | None = None
    filters: tuple[Filter, ...] = ()
    init_from: Path | None = None
    continue_from: Path | None = None
    overrides: tuple[str, ...] = ()
    """Words for each option that differs from that of the run in ``continue_from``."""
    found_epochs: int | None = None
    """``epochs``, if no day has given it and it is what an earlier one found best."""
    init_vectors: Path | None = None
    servers: int | str = "auto"
    server_memory: int | None = None
    checkpoint_every: float | None = None
    keep_checkpoints: int = 2
    incremental: bool = False
    time_limit: float | None = None
    quiet: bool = False

    def read_as(self, format: Any) -> Job:
        """Return the job with all of its inputs in ``format``."""
        data, test, valid = (replace(s, format=format) for s in (self.data, self.test, self.valid))
        return replace(self, data=data, test=test, valid=valid)

    @property
    def bounds(self) -> dict[str, int | None]:
        """The arguments of ``ps.table`` by which rows go."""
        return {"max_rows": self.max_rows, "expire_after": self.expire_after}

    @property
    def is_bounded(self) -> bool:
        return any(self.bounds.values())

    def table_options(self, default_consistency: Consistency) -> dict[str, Any]:
        """Return the arguments of ``ps.table`` for a table keyed by the input's own ids."""
        return {
            "consistency": self.consistency or default_consistency,
            "key_range": self.key_range,
            "admit_after": self.admit_after,
            "filters": self.filters,
            "storage": self.storage,
            **self.bounds,
        }
