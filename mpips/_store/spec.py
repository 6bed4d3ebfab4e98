"""Declarations of tables and arrays: checked once, then shared by every layer."""

import dataclasses
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mpips import consistency, initializers, optim
from mpips._checks import whole
from mpips._kernels.store.rows import RowLayout
from mpips._kernels.transport.slicing import mix
from mpips.consistency import ASP, BSP, Consistency, SoftSync
from mpips.filters import Filter
from mpips.initializers import Constant, Initializer, Normal
from mpips.keys import ALL_KEYS, KeyRange, Keys
from mpips.optim import Optimizer, Rule

DTYPES = ("float32", "float64", "int32", "int64")
MAX_DIM = 1 << 24
MAX_NAME_LENGTH = 200
MAX_ADMIT_AFTER = 65535
MAX_ROWS = 1 << 48
MAX_EXPIRE_AFTER = 1 << 38
FLOAT16_MAX = 65504
LATER_SETTINGS = ("max_rows", "expire_after", "storage")
_PLAIN_RATE = (optim.SGD, optim.Adagrad, optim.RowAdagrad, optim.Adam)


class SavedRule(Rule):
    """Stands for a user's rule in a checkpoint, which holds its state but never its code."""

    def __init__(self, push_dim: int, state_dim: int) -> None:
        self.push_dim, self.state_dim = push_dim, state_dim

    def step(self, values: NDArray[Any], state: NDArray[Any], pushed: NDArray[Any]) -> None:
        raise RuntimeError("declare the table with its rule before pushing to it")


@dataclass(frozen=True, kw_only=True)
class Spec:
    """What tables and arrays have in common."""

    name: str
    dtype: np.dtype[Any]
    optimizer: Optimizer | None = None
    init: Initializer | None = None
    consistency: Consistency = dataclasses.field(default_factory=ASP)
    seed: int = 0

    def __post_init__(self) -> None:
        check_name(self.name)
        object.__setattr__(self, "dtype", np.dtype(self.dtype))
        if self.dtype.name not in DTYPES or not self.dtype.isnative:
            raise ValueError(f"{self}: dtype is {self.dtype}; use one of {', '.join(DTYPES)}")
        for setting, kind, home in (
            ("optimizer", Optimizer | None, "mpips.optim.SGD(0.1)"),
            ("init", Initializer | None, "mpips.initializers.Normal(0.1)"),
            ("consistency", Consistency, "mpips.SSP(2)"),
        ):
            if not isinstance(value := getattr(self, setting), kind):
                raise TypeError(f"{self}: {setting} is {value!r}; pass an object such as {home}")
        if self.dtype.kind == "i":
            self._check_integers()
        if isinstance(self.consistency, SoftSync) and self.optimizer is None:
            raise ValueError(f"{self}: SoftSync needs an optimizer; give one, or use ASP")
        if self.scales_by_staleness and not isinstance(self.optimizer, _PLAIN_RATE):
            raise ValueError(
                f"{self}: scale_by_staleness needs a plain learning rate; "
                "use SGD, Adagrad, RowAdagrad or Adam"
            )
        whole(f"{self}: the rule's push_dim", self.push_dim, least=1, most=MAX_DIM)
        whole(f"{self}: the rule's state_dim", self.state_dim, most=4 * MAX_DIM)

    def _check_integers(self) -> None:
        if self.optimizer is not None:
            raise ValueError(f"{self}: an optimizer needs float32 or float64, not {self.dtype}")
        limit = min(2**53, np.iinfo(self.dtype).max)
        init = self.init or Constant(0)
        if not (isinstance(init, Constant) and init.value % 1 == 0 and abs(init.value) <= limit):
            raise ValueError(f"{self}: {self.dtype} starts from a whole Constant, not {init}")

    def __str__(self) -> str:
        return f"{type(self).__name__.removesuffix('Spec').lower()} {self.name!r}"

    @property
    def row_dim(self) -> int:
        """Numbers in a row. Each element of an array counts as a row."""
        return 1

    @cached_property
    def push_dim(self) -> int:
        """Numbers in a pushed row."""
        return getattr(self.optimizer, "push_dim", self.row_dim)

    @cached_property
    def state_dim(self) -> int:
        """Numbers of optimizer state beside each row."""
        if isinstance(self.optimizer, Rule):
            return self.optimizer.state_dim
        return self.optimizer._state_dim(self.row_dim) if self.optimizer else 0

    @property
    def lr(self) -> float | None:
        """The declared learning rate, if the optimizer has one that can be set."""
        return None if isinstance(self.optimizer, Rule) else getattr(self.optimizer, "lr", None)

    @cached_property
    def scales_by_staleness(self) -> bool:
        return getattr(self.consistency, "scale_by_staleness", False)

    @property
    def stages_writes(self) -> bool:
        """Whether a shard keeps writes in its journal until they form a step."""
        return isinstance(self.consistency, BSP | SoftSync)

    def _layout(
        self, optimizer: Optimizer | None, dim: int, state_dim: int, half: bool = False
    ) -> RowLayout:
        stream = hashlib.blake2b(f"{self.seed}/{self.name}".encode(), digest_size=8).digest()
        init = self.init or Constant(0)
        builtin = None if isinstance(optimizer, Rule) else optimizer
        return RowLayout(
            self.dtype,
            dim,
            state_dim,
            (type(builtin).__name__, *builtin._settings()) if builtin else ("Add",),
            (type(init).__name__, *dataclasses.astuple(init)),
            int.from_bytes(stream, "little"),
            half,
        )

    def to_json(self) -> dict[str, Any]:
        """Return the declaration as JSON values; a rule leaves only its sizes."""
        optimizer = (
            {"kind": "Rule", "push_dim": int(self.push_dim), "state_dim": int(self.state_dim)}
            if isinstance(self.optimizer, Rule)
            else _describe(self.optimizer)
        )
        return {
            "name": self.name,
            "dtype": self.dtype.name,
            "optimizer": optimizer,
            "init": _describe(self.init),
            "consistency": _describe(self.consistency),
            "seed": self.seed,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        """Return the declaration that ``to_json`` described."""
        fields = dict(saved)
        fields["optimizer"] = _rebuild(optim, saved["optimizer"])
        fields["init"] = _rebuild(initializers, saved["init"])
        fields["consistency"] = _rebuild(consistency, saved["consistency"])
        if saved.get("key_range"):
            fields["key_range"] = KeyRange(*map(int, saved["key_range"]))
        return cls(**fields)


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


@dataclass(frozen=True, kw_only=True)
class ArraySpec(Spec):
    """A dense array, stored flat: its values, then ``planes`` equally long blocks of state."""

    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        lengths = self.shape if np.iterable(self.shape) else (self.shape,)
        shape = tuple(whole(f"{self}: each length of shape", length) for length in lengths)
        object.__setattr__(self, "shape", shape)
        super().__post_init__()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def planes(self) -> int:
        """Numbers of optimizer state for each element. Adam's step count is kept once a slice."""
        return self.state_dim - isinstance(self.optimizer, optim.Adam)

    def layout(self, length: int) -> RowLayout:
        """Return a slice of ``length`` elements as the kernels see it: one long row."""
        optimizer = self.optimizer
        if isinstance(optimizer, optim.RowAdagrad):
            optimizer = optim.Adagrad(optimizer.lr, optimizer.eps)
        return self._layout(optimizer, length, self.planes * length + 1)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"shape": list(self.shape)}


def check_name(name: str) -> None:
    """Refuse a name that a checkpoint could not hold."""
    if not isinstance(name, str):
        raise TypeError(f"a name must be text, not {name!r}")
    if not (0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
        raise ValueError(f"a name needs 1 to {MAX_NAME_LENGTH} printable characters: {name!r:.80}")


def _describe(value: Any) -> dict[str, Any] | None:
    if value is None:
        return None
    settings = {
        name: list(setting) if isinstance(setting, tuple) else setting
        for name, setting in dataclasses.asdict(value).items()
    }
    kind = next(cls for cls in type(value).__mro__ if cls.__module__.startswith("mpips."))
    return {"kind": kind.__name__, **settings}


def _rebuild(module: ModuleType, saved: dict[str, Any] | None) -> Any:
    if saved is None:
        return None
    settings = dict(saved)
    kind = settings.pop("kind")
    if kind not in module.__all__:
        raise ValueError(f"{module.__name__} has no {kind!r}; a later mpips may have written it")
    return (SavedRule if kind == "Rule" else getattr(module, kind))(**settings)
