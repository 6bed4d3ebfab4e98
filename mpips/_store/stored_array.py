"""One server's slice of a dense array. Its owner and the workers of its node all call this."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI

from mpips._kernels.store import arena, unordered_sum
from mpips._kernels.store.aggregate import all_finite
from mpips._kernels.store.ledger import Ledger
from mpips._store.array_memory import ArrayMemory, ArrayPlace
from mpips._store.array_spec import ArraySpec
from mpips._store.steps import NO_KEYS, Kind, Rows, Stamp, Steps, Write
from mpips._units import format_bytes
from mpips.errors import ServerMemoryError
from mpips.keys import KeyRange
from mpips.optim import Rule

_INITIALIZED_AT_ONCE = 1 << 20


def slice_bytes(spec: ArraySpec, length: int) -> int:
    """Return the size of a slice of ``length`` elements: its values, then their state."""
    return spec.layout(length).width * spec.dtype.itemsize


def needs_no_owner(spec: ArraySpec) -> bool:
    """Return whether ``Get``, ``Put`` and ``Accumulate`` can do all that the array needs."""
    # Accumulate would let integers wrap unseen.
    return not spec.stages_writes and spec.optimizer is None and spec.dtype.kind == "f"


class StoredArray:
    """The elements ``span`` of an array, which the server at ``rank`` holds."""

    def __init__(
        self,
        memory: ArrayMemory,
        place: ArrayPlace,
        rank: int,
        ledger: Ledger,
        spec: ArraySpec,
        span: KeyRange,
    ) -> None:
        self.spec, self.ledger, self.span = spec, ledger, span
        self._window, self._rank = memory.windows[place.window], rank
        self._layout = spec.layout(span.size)
        self._row = memory.part(place, rank)[: slice_bytes(spec, span.size)].view(spec.dtype)
        self.values = self._row[: span.size]
        self.state = self._row[span.size : -1].reshape(spec.planes, span.size)
        self.step_count = self._row[-1:]
        self.steps = Steps(ledger, spec, self) if spec.stages_writes else None

    @contextmanager
    def locked(self, writing: bool) -> Iterator[None]:
        """Hold the lock that any use of ``values`` or ``state`` needs while workers run."""
        if self._window.one_sided:
            with self._window.locked(self._rank, writing):
                yield
        elif self.steps:
            yield  # those hold the ledger's lock already
        else:
            self.ledger.acquire(writing)
            try:
                yield
            finally:
                self.ledger.release(writing)

    def initialize(self) -> None:
        """Commit the slice's memory and give it its first values."""
        with self.locked(True):
            if not arena.commit(self._row.ctypes.data, self._row.nbytes):
                raise ServerMemoryError(
                    f"{self.spec} needs {format_bytes(self._row.nbytes)} more of /dev/shm on "
                    f"{MPI.Get_processor_name()}; enlarge it, or add nodes"
                )
            element = self.spec.layout(1)
            for at in range(0, self.span.size, _INITIALIZED_AT_ONCE):
                part = self.values[at : at + _INITIALIZED_AT_ONCE]
                indices = np.arange(len(part), dtype=np.uint64) + np.uint64(self.span.begin + at)
                part[:] = element.initial_rows(indices)[:, 0]
            self._layout.reset_state(self._row, self.ledger.lr)

    def pull(self, out: Rows, stamp: Stamp) -> None:
        self.ledger.note_pull(stamp.worker)

        def read(undo: list[Write]) -> None:
            with self.locked(False):
                out[:] = undo[-1].values if undo else self.values

        if self.steps:
            self.steps.read(stamp, read)
        else:
            read([])

    def write(self, kind: Kind, values: Rows, stamp: Stamp) -> int:
        """Push or put; return how many pushes of other workers a push had not seen."""
        staleness = self.ledger.note_push(stamp.worker) if kind == Kind.PUSH else 0
        if self.steps:
            self.steps.stage(kind, NO_KEYS, values[None], None, None, stamp)
        else:
            scale = max(1, staleness) if self.spec.scales_by_staleness else 1
            self.apply([Write(kind, NO_KEYS, values)], stamp.clock, self.ledger.lr / scale)
        return staleness

    def apply(self, writes: list[Write], clock: int = 0, lr: float | None = None) -> None:
        lr = self.ledger.lr if lr is None else lr
        puts = [write for write in writes if write.kind in (Kind.PUT, Kind.ASSIGN)]
        pushed = self._summed_push(writes)
        with self.locked(True):
            if puts:
                self.values[:] = puts[-1].values
            if any(put.kind == Kind.PUT for put in puts):
                self._layout.reset_state(self._row, lr)
            if pushed is not None:
                self._step(pushed, lr)

    def _summed_push(self, writes: list[Write]) -> Rows | None:
        """Return the sum of the pushes among ``writes``, in the place of the first."""
        pushes = [write.values for write in writes if write.kind == Kind.PUSH]
        if len(pushes) < 2:
            return pushes[0] if pushes else None
        total, integers = pushes[0], self.spec.dtype.kind == "i"
        running = writes[-1].values.view(np.uint8) if writes[-1].kind == Kind.SUM else None
        if running is None and integers:  # NumPy would let them wrap
            running = np.zeros(unordered_sum.size_for(total), np.uint8)
        if running is None:
            for later in pushes[1:]:
                total += later
            fits = all_finite(total)
        else:
            for push in pushes:
                unordered_sum.add(running, push)
            fits = unordered_sum.finish(running, total)
        if not fits and integers:
            raise OverflowError(f"{self.spec}: a sum overflows; use a wider dtype")
        if not fits:
            raise ValueError(f"{self.spec}: the summed push overflows; lower the learning rate")
        return total

    def _step(self, pushed: Rows, lr: float) -> None:
        if isinstance(rule := self.spec.optimizer, Rule):
            rule.step(self.values[:, None], self.state.T, pushed.reshape(self.span.size, -1))
        elif not self._layout.step(self._row, pushed, lr):
            raise OverflowError(f"{self.spec}: a sum overflows; use a wider dtype")

    def undo_of(self, writes: list[Write]) -> Iterator[Write]:
        with self.locked(False):
            before = self.values.copy()
        yield Write(Kind.PUT, NO_KEYS, before)
