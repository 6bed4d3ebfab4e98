"""What declarations of tables and arrays share. Each is checked once, for every layer."""

import dataclasses
import hashlib
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mpips import consistency, initializers, optim
from mpips._checks import whole
from mpips._kernels.store.rows import RowLayout
from mpips.consistency import ASP, BSP, Consistency, SoftSync
from mpips.initializers import Constant, Initializer
from mpips.keys import KeyRange
from mpips.optim import Optimizer, Rule

DTYPES = ("float32", "float64", "int32", "int64")
MAX_DIM = 1 << 24
MAX_NAME_LENGTH = 200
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
