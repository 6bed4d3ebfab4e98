"""A dense array as users see it."""

from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike

from mpips._kernels.transport.outbox import Call
from mpips._store.arguments import checked_out, checked_values, delivered
from mpips._store.array_spec import ArraySpec
from mpips._store.steps import Rows, Stamp
from mpips._tables.gate import Gate
from mpips._tables.shared import Handle, Owner, Parameters, PartsHandle, require_running
from mpips._transport.dense import RemoteSlice, SlicePath
from mpips._transport.operations import ASSIGN, LOAD, PULL, PUSH, PUT
from mpips.keys import KeyRange


class Array(Parameters):
    """A dense layer split evenly over the servers, made by ``Worker.array``.

    Each server's slice is read and written atomically.
    """

    def __init__(
        self, owner: Owner, spec: ArraySpec, paths: list[SlicePath], spans: list[KeyRange]
    ) -> None:
        super().__init__(owner, spec)
        self._spec, self._gate = spec, Gate(owner.clocks, spec)
        slices = [(path, span) for path, span in zip(paths, spans, strict=True) if not span.empty]
        # Each worker starts at another server, so that they do not queue for one lock.
        first = owner.clocks.worker % max(1, len(slices))
        slices = slices[first:] + slices[:first]
        self._flying: list[Call] = []
        self._first_values: Rows | None = None
        """Those that it was declared with, on one worker."""
        self._far = [each for each in slices if isinstance(each[0], RemoteSlice)]
        self._others = [each for each in slices if not isinstance(each[0], RemoteSlice)]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._spec.shape

    def pull(self, out: Rows | None = None) -> Rows:
        """Return the array."""
        return self._start_pull(out).wait()

    def push(self, values: ArrayLike) -> None:
        """Take an optimizer step with ``values`` as the gradient, or add them."""
        self._start_push(values).wait()

    def put(self, values: ArrayLike) -> None:
        """Overwrite the array. The optimizer continues from the new values."""
        self._start_write(PUT, values, 1).wait()

    def _start_pull(self, out: Rows | None, ahead: int = 0) -> Handle[Rows]:
        start, spec = perf_counter(), self._spec
        require_running(self._owner, spec)
        values = checked_out(spec, out, spec.shape)
        call = self._start(PULL, values.reshape(-1), 1, self._gate.read(ahead))
        self._stats.call_seconds += perf_counter() - start
        return PartsHandle(self._owner, spec, [call], lambda: delivered(values, out))

    def _start_push(self, values: ArrayLike) -> Handle[None]:
        return self._start_write(PUSH, values, self._spec.push_dim)

    def _start_write(self, op: int, values: ArrayLike, width: int) -> Handle[None]:
        start, spec = perf_counter(), self._spec
        require_running(self._owner, spec)
        flat = checked_values(spec, values, width, "the push" if op == PUSH else "the put")
        call = self._start(op, flat.reshape(-1), width, self._gate.write(flat.nbytes))
        self._stats.call_seconds += perf_counter() - start
        return PartsHandle(self._owner, spec, [call], lambda: None)

    def _assign(self, values: ArrayLike) -> None:
        self._start_write(ASSIGN, values, 1).wait()

    def _load(self, values: Rows) -> None:
        """Set the values at once, whatever the consistency model."""
        self._start(LOAD, values.reshape(-1), 1, Stamp(0)).wait()

    def _initial(self) -> Rows:
        """Return what the declared initializer gives."""
        return self._spec.layout(1).initial_rows(np.arange(self._spec.size, dtype=np.uint64))

    def _start(self, op: int, flat: Rows, width: int, stamp: Stamp) -> Call:
        outbox = self._owner.clocks.outbox
        call = Call(outbox)

        def submit(slices: list[tuple[SlicePath, KeyRange]]) -> None:
            for path, span in slices:
                path.submit(call, op, flat[span.begin * width : span.end * width], stamp)
                if op == PULL:
                    path.traffic.keys_pulled += span.size
                elif op != LOAD:
                    path.traffic.keys_pushed += span.size * width

        # Requests go out first, to travel while the other slices are worked on.
        if self._far:
            with outbox.mailbox.lock:
                submit(self._far)
                outbox.dispatch()
                self._flying = [*(each for each in self._flying if not each.finished()), call]
        submit(self._others)
        return call

    def _flush(self) -> None:
        """Wait for every call that has been started."""
        for call in self._flying:
            call.wait()
