"""A dense array as users see it."""

from collections.abc import Iterable
from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike

from mpips._kernels.aggregate import all_finite
from mpips._store.spec import ArraySpec
from mpips._store.steps import Kind, Rows
from mpips._tables.gate import Gate
from mpips._tables.shared import Owner, Parameters, cast, checked_out, require_running
from mpips._transport.dense import DensePath
from mpips._transport.mailbox import Reply
from mpips.keys import KeyRange


class Array(Parameters):
    """A dense layer split evenly over the servers, made by ``Worker.array``.

    Each server's slice is read and written atomically.
    """

    def __init__(
        self, owner: Owner, spec: ArraySpec, paths: list[DensePath], spans: list[KeyRange]
    ) -> None:
        super().__init__(owner, spec)
        self._spec, self._gate = spec, Gate(owner.clocks, spec)
        slices = [(path, span) for path, span in zip(paths, spans, strict=True) if not span.empty]
        # Each worker starts at another server, so that they do not queue for one lock.
        first = owner.clocks.worker % max(1, len(slices))
        self._slices = slices[first:] + slices[:first]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._spec.shape

    def pull(self, out: Rows | None = None) -> Rows:
        """Return the array."""
        start, spec = perf_counter(), self._spec
        require_running(self._owner, spec)
        values = (
            np.empty(spec.shape, spec.dtype) if out is None else checked_out(spec, out, spec.shape)
        )
        flat, stamp = values.reshape(-1), self._gate.read()
        self._finish([path.pull(flat[s.begin : s.end], stamp) for path, s in self._slices], start)
        if out is None or out is values:
            return values
        out[...] = values
        return out

    def push(self, values: ArrayLike) -> None:
        """Take an optimizer step with ``values`` as the gradient, or add them."""
        self._write(Kind.PUSH, values, self._spec.push_dim)

    def put(self, values: ArrayLike) -> None:
        """Overwrite the array. The optimizer continues from the new values."""
        self._write(Kind.PUT, values, 1)

    def _write(self, kind: Kind, values: ArrayLike, width: int) -> None:
        start = perf_counter()
        require_running(self._owner, self._spec)
        flat = checked_values(self._spec, values, width, f"the {kind.name.lower()}").reshape(-1)
        stamp = self._gate.write(flat.nbytes)
        replies = [
            path.write(kind, flat[span.begin * width : span.end * width], stamp)
            for path, span in self._slices
        ]
        self._finish(replies, start)

    def _finish(self, replies: Iterable[Reply | None], start: float) -> None:
        for reply in filter(None, replies):
            reply.wait()
        self._stats.call_seconds += perf_counter() - start


def checked_values(spec: ArraySpec, values: ArrayLike, width: int, what: str) -> Rows:
    """Return ``values`` as finite numbers of the array's dtype, ``width`` for each element."""
    array = cast(spec, values)
    shape = spec.shape if width == 1 else (*spec.shape, width)
    if array.shape != shape:
        raise ValueError(f"{spec}: {what} has shape {array.shape}; it must be {shape}")
    if not all_finite(array):
        index = tuple(np.argwhere(~np.isfinite(array))[0].tolist())
        raise ValueError(
            f"{spec}: {what} is {array[index]} at index {index}, not a finite {spec.dtype}; "
            "check the input, or lower the learning rate if training diverges"
        )
    return array
