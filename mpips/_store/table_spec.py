"""The declaration of a sparse table."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips import optim
from mpips._checks import whole
from mpips._kernels.store.rows import RowLayout
from mpips._kernels.transport.slicing import mix
from mpips._store.spec import MAX_DIM, Spec
from mpips.filters import Filter
from mpips.initializers import Constant, Normal
from mpips.keys import ALL_KEYS, KeyRange, Keys
from mpips.optim import Rule

MAX_ADMIT_AFTER = 65535
MAX_ROWS = 1 << 48
MAX_EXPIRE_AFTER = 1 << 38
FLOAT16_MAX = 65504
LATER_SETTINGS = ("max_rows", "expire_after", "storage")


@dataclass(frozen=True, kw_only=True)
class TableSpec(Spec):
    """A sparse table."""

    dim: int = 1
    key_range: KeyRange | None = None
    admit_after: int = 1
    max_rows: int | None = None
    expire_after: int | None = None
    storage: str | None = None
    """``"float16"``, or None for values that are kept in ``dtype``."""
    filters: tuple[Filter, ...] = ()
    combine: bool = False
    """This and ``filters`` are matters of this job's traffic, and so not saved."""

    def __post_init__(self) -> None:
        for setting, most in ("dim", MAX_DIM), ("admit_after", MAX_ADMIT_AFTER):
            value = whole(f"{self}: {setting}", getattr(self, setting), least=1, most=most)
            object.__setattr__(self, setting, value)
        for setting, most in ("max_rows", MAX_ROWS), ("expire_after", MAX_EXPIRE_AFTER):
            if (limit := getattr(self, setting)) is not None:
                limit = whole(f"{self}: {setting}", limit, least=1, most=most)
                object.__setattr__(self, setting, limit)
        if not isinstance(self.key_range, KeyRange | None):
            raise TypeError(f"{self}: key_range is {self.key_range!r}; pass a mpips.KeyRange")
        if self.axis.empty:
            raise ValueError(f"{self}: key_range {self.key_range} holds no key; raise its end")
        super().__post_init__()
        self._check_filters()
        self._check_storage()
        self._check_combine()

    def _check_combine(self) -> None:
        if not isinstance(self.combine, bool | np.bool_):
            raise TypeError(f"{self}: combine is {self.combine!r}; pass True or False")
        if self.combine and (self.scales_by_staleness or super().stages_writes):
            raise ValueError(
                f"{self}: combine needs plain ASP or SSP, since {self.consistency} has its own "
                "way with the workers' pushes; leave out one of the two"
            )
        if self.combine and isinstance(self.optimizer, optim.Assign):
            raise ValueError(f"{self}: combine would add up what Assign is given; leave it out")

    def _check_storage(self) -> None:
        if self.storage in (None, self.dtype.name):
            object.__setattr__(self, "storage", None)
            return
        if self.storage != "float16" or self.dtype != np.float32:
            raise ValueError(
                f"{self}: storage is {self.storage!r} for dtype {self.dtype}; "
                "leave it out, or pass 'float16' for a float32 table"
            )
        init = self.init or Constant(0)
        # No draw of the polar method is 12 deviations out.
        reach = max(map(abs, dataclasses.astuple(init))) * (12 if isinstance(init, Normal) else 1)
        if reach > FLOAT16_MAX:
            raise ValueError(
                f"{self}: {init} can pass {FLOAT16_MAX}, the most that float16 holds; "
                "start from smaller values, or leave storage out"
            )

    def _check_filters(self) -> None:
        if not all(isinstance(each, Filter) for each in self.filters):
            raise TypeError(
                f"{self}: filters is {list(self.filters)}; "
                "pass a list such as [mpips.filters.KeyCache(), mpips.filters.Compress()]"
            )
        if len(set(map(type, self.filters))) < len(self.filters):
            raise ValueError(f"{self}: filters has two of one kind, {self.filters}; keep one")
        if self.dtype.kind == "i" and any(each._lossy for each in self.filters):
            raise ValueError(f"{self}: Quantize needs float32 or float64, not {self.dtype}")

    @property
    def row_dim(self) -> int:
        return self.dim

    @property
    def sums_pushes(self) -> bool:
        """Whether a shard steps by the sum of a push from each worker.

        An optimizer with no state would end in the same place either way, and so need not wait.
        """
        return self.combine and bool(self.state_dim or isinstance(self.optimizer, Rule))

    @property
    def stages_writes(self) -> bool:
        return super().stages_writes or self.sums_pushes

    @property
    def aged(self) -> bool:
        """Whether rows go by the time of their last write."""
        return bool(self.max_rows or self.expire_after)

    @property
    def stores_pushes_as_half(self) -> bool:
        """Whether a push has to fit float16, being a value and not a gradient."""
        return bool(self.storage) and isinstance(self.optimizer, optim.Assign | None)

    @cached_property
    def record(self) -> np.dtype[Any]:
        """All that a shard keeps of a row. Its fields are the datasets of a checkpoint."""
        fields: dict[str, tuple[Any, int]] = {
            "values": ((self.storage or self.dtype, (self.dim,)), 0)
        }
        end = self.dim * self.dtype.itemsize
        if self.storage:
            fields["writes"], end = (np.uint16, 2 * self.dim), 4 * (self.dim // 2 + 1)
        fields["state"] = (self.dtype, (self.state_dim,)), end
        end += self.state_dim * self.dtype.itemsize
        if self.aged:
            fields["stamps"], end = (np.uint64, end), end + 8
        formats, offsets = zip(*fields.values(), strict=True)
        layout: Any = {"names": [*fields], "formats": formats, "offsets": offsets, "itemsize": end}
        return np.dtype(layout)

    def scanned_width(self, whole: bool) -> int:
        """Return the numbers in a scanned row. A ``whole`` one is the bytes of a ``record``."""
        return self.record.itemsize // self.dtype.itemsize if whole else self.dim

    def quotas(self, ranges: Sequence[KeyRange]) -> list[int]:
        """Return each server's share of ``max_rows``, or zeros. The shares add up to it."""
        if self.max_rows is None:
            return [0] * len(ranges)
        # Mixed keys fill a range by its size. Plain keys are taken to be balanced, or rebalanced.
        weights = [each.size if self.key_range is None else int(not each.empty) for each in ranges]
        spare = self.max_rows - sum(map(bool, weights))
        ends = [spare * end // sum(weights) for end in accumulate(weights, initial=0)]
        shares = (end - begin for begin, end in pairwise(ends))
        return [share + bool(weight) for share, weight in zip(shares, weights, strict=True)]

    @property
    def axis(self) -> KeyRange:
        """The range that the servers divide."""
        return ALL_KEYS if self.key_range is None else self.key_range

    def positions(self, keys: Keys) -> Keys:
        """Return where ``keys`` lie on ``axis``."""
        return mix(keys) if self.key_range is None else keys

    def layout(self) -> RowLayout:
        """Return the rows as the kernels see them."""
        return self._layout(self.optimizer, self.dim, self.state_dim, bool(self.storage))

    def initial_rows(self, keys: Keys) -> NDArray[Any]:
        """Return the values of flat ``keys`` that were never written."""
        return self.layout().initial_rows(np.ascontiguousarray(keys))

    def to_json(self) -> dict[str, Any]:
        # The bounds are text, since many JSON readers round large integers.
        bounds = self.key_range and [str(self.key_range.begin), str(self.key_range.end)]
        own = {"dim": self.dim, "key_range": bounds, "admit_after": self.admit_after}
        # Left out unless set, so that other tables stay as format version 1 has them.
        later = {name: value for name in LATER_SETTINGS if (value := getattr(self, name))}
        return super().to_json() | own | later
