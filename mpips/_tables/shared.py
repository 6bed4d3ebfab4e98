"""What tables and arrays share: casting what users pass, handles, and the learning rate."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from mpips._checks import real
from mpips._store.spec import Spec
from mpips._store.steps import Rows
from mpips._tables.clocks import Clocks, Pending
from mpips.optim import FTRL

Result = TypeVar("Result")


class Owner(Protocol):
    """The worker, as its tables see it."""

    clocks: Clocks
    ended: bool

    def set_lr(self, spec: Spec, lr: float) -> None: ...


def require_running(owner: Owner, spec: Spec) -> None:
    if owner.ended:
        raise RuntimeError(f"{spec} ended with its mpips.run; use mpips.load on a checkpoint")


class Handle(Generic[Result]):
    """An operation on its way."""

    def __init__(
        self, owner: Owner, spec: Spec, parts: Sequence[Pending], result: Callable[[], Result]
    ) -> None:
        self._owner, self._spec, self._parts, self._result = owner, spec, parts, result

    def done(self) -> bool:
        """Return whether ``wait`` would return at once."""
        if self._parts and not self._owner.ended:
            self._owner.clocks.mailbox.poll()
        return self._owner.ended or all(part.done() for part in self._parts)

    def wait(self) -> Result:
        """Wait for the operation and return its result."""
        start = time.perf_counter()
        # A worker finishes all its operations before it retires.
        for part in () if self._owner.ended else self._parts:
            part.wait()
        self._parts = ()
        self._owner.clocks.stats.call_seconds += time.perf_counter() - start
        return self._result()


class Parameters:
    """The base of ``Table`` and ``Array``."""

    def __init__(self, owner: Owner, spec: Spec) -> None:
        self._owner, self._declared, self._stats = owner, spec, owner.clocks.stats

    def __repr__(self) -> str:
        return f"<mpips {self._declared}>"

    @property
    def name(self) -> str:
        return self._declared.name

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._declared.dtype

    def set_lr(self, lr: float) -> None:
        """Change the optimizer's learning rate. Collective."""
        spec = self._declared
        if spec.lr is None:
            raise ValueError(f"{spec} has no learning rate; declare it with an optimizer that does")
        lr = real(f"{spec}: the learning rate", lr, least=0)
        if isinstance(spec.optimizer, FTRL):
            FTRL(lr)
        self._owner.set_lr(spec, lr)


def cast(spec: Spec, values: ArrayLike, what: str = "values") -> Rows:
    """Return ``values`` C-ordered in the dtype of ``spec``; integers must fit exactly."""
    array = np.asarray(values, order="C")
    if array.dtype == spec.dtype:
        return array
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{spec}: {what} must be real numbers, not {array.dtype}")
    with np.errstate(over="ignore", invalid="ignore"):
        converted = array.astype(spec.dtype)
        if spec.dtype.kind == "i" and (changed := converted != array).any():
            raise ValueError(
                f"{spec} holds {spec.dtype}, which {array[changed][0]} in {what} is not; "
                "round it, or declare another dtype"
            )
    return converted


def checked_out(spec: Spec, out: Rows, shape: tuple[int, ...]) -> Rows:
    """Return ``out``, or a C-ordered array to fill first if it is not one."""
    if not (isinstance(out, np.ndarray) and out.shape == shape and out.dtype == spec.dtype):
        found = f"{out.dtype} {out.shape}" if isinstance(out, np.ndarray) else type(out).__name__
        raise ValueError(f"{spec}: out must be a {spec.dtype} array of shape {shape}, not {found}")
    if not out.flags.writeable:
        raise ValueError(f"{spec}: out is read-only; pass a copy")
    return out if out.flags.c_contiguous else np.empty(shape, spec.dtype)
