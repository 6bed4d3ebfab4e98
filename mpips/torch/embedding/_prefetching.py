"""Starts all the lookups of a wrapped model's forward call at its first, as one message a node.

A lookup needs its rows at once, so those that follow it must be foreseen. Ids are mostly an input
of the model, or a column of one, and each call is expected to take them from where the last did.
Rows are used only if the ids then prove equal, and the worker has not written, ticked or met
the others meanwhile.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray

from mpips._worker.framework import group_of, moment_of
from mpips.keys import Keys, as_keys
from mpips.pooling import distinct

_Input = torch.Tensor | NDArray[Any]
_MOST_ARGUMENTS = 2048  # with the items of containers
_MOST_CANDIDATES = 256  # columns of one input that are compared with a lookup's ids
_CALLS_BETWEEN_SEARCHES = 64  # for ids that were in no input


@dataclass
class Lookup:
    """The distinct keys of a flat batch of ids, and the pull that fetches their rows."""

    ids: Keys
    keys: Keys
    positions: NDArray[np.int32]
    pull: Any = None
    pushed_since: list[Keys] = field(default_factory=list)
    age: int = 0

    @classmethod
    def of(cls, ids: Keys) -> Self:
        return cls(ids, *distinct(ids))


def start_pull(table: Any, keys: Keys) -> Any:
    return table.exchange(keys) if torch.is_grad_enabled() else table.pull_async(keys)


class _Place(NamedTuple):
    """A part of one of the model's integer inputs."""

    input: int
    slices: tuple[slice, ...] = ()

    def ids_in(self, inputs: list[_Input]) -> Keys:
        return _flat_keys(inputs[self.input][self.slices])


class Prefetcher(threading.local):
    """Where a model's last call, on this thread, took the ids of its lookups from."""

    def __init__(self) -> None:
        self._places: list[tuple[Any, _Place]] = []
        # The lookups whose ids were in no input, by their number in the call and their table.
        self._computed: set[tuple[int, str]] = set()
        self._calls = 0
        self.enter([])

    def enter(self, arguments: list[Any]) -> None:
        """Begin a call of the model; with no ``arguments``, end one."""
        self._inputs, self._lookups = _integer_arrays(arguments), 0
        self._started: list[tuple[Any, _Place, Lookup]] = []

    def look_up(self, table: Any, ids: Keys) -> Lookup:
        """Return the lookup of ``ids``. Its pull has started if it was foreseen."""
        if not self._inputs:
            return Lookup.of(ids)
        if not self._lookups:
            self._start_pulls(table)
        self._lookups += 1
        for at, (each, place, lookup) in enumerate(self._started):
            if each is table and np.array_equal(lookup.ids, ids):
                del self._started[at]
                self._places.append((table, place))
                return lookup if moment_of(table) == self._moment else Lookup.of(ids)
        if len(ids) and (self._lookups, table.name) not in self._computed:
            candidates = _candidates(self._inputs, ids)
            equal = (it for it in candidates if np.array_equal(it.ids_in(self._inputs), ids))
            if found := next(equal, None):
                self._places.append((table, found))
            else:
                self._computed.add((self._lookups, table.name))
        return Lookup.of(ids)

    def _start_pulls(self, first: Any) -> None:
        self._moment = moment_of(first)
        self._calls += 1
        if self._calls % _CALLS_BETWEEN_SEARCHES == 0:
            self._computed.clear()
        expected, self._places = self._places, []
        with group_of(first):
            for table, place in expected:
                # The inputs may have other shapes now, or hold keys that the table refuses.
                with suppress(IndexError, ValueError):
                    lookup = Lookup.of(place.ids_in(self._inputs))
                    lookup.pull = start_pull(table, lookup.keys)
                    self._started.append((table, place, lookup))


def _integer_arrays(arguments: list[Any]) -> list[_Input]:
    """Return those among ``arguments``, and in their lists, dicts and dataclasses."""
    found: list[_Input] = []
    for item in arguments:  # it grows
        if type(item) is torch.Tensor:
            is_plain = item.is_cpu and item.layout == torch.strided and not item.is_nested
            found += [item] * (is_plain and item.dtype in (torch.int32, torch.int64))
        elif type(item) is np.ndarray:
            found += [item] * (item.dtype.kind in "iu")
        elif isinstance(item, list | tuple | dict):
            if len(arguments) + len(item) <= _MOST_ARGUMENTS:
                arguments += item.values() if isinstance(item, dict) else item
        elif is_dataclass(item):
            arguments.append(getattr(item, "__dict__", None))
    return found


def _flat_keys(part: _Input) -> Keys:
    # NumPy's view of a tensor would keep its owner from ever resizing it.
    return as_keys(part.clone().numpy() if isinstance(part, torch.Tensor) else part).flatten()


def _candidates(inputs: list[_Input], ids: Keys) -> Iterator[_Place]:
    """Yield the whole inputs of the size of ``ids``, and the slices that also begin as they do."""
    for number, source in enumerate(inputs):
        size, axes = math.prod(source.shape), range(source.ndim)
        if size == len(ids):
            yield _Place(number)
        elif size > len(ids) and len(axes) > 1:
            for axis in reversed(axes):
                width, rest = divmod(len(ids) * source.shape[axis], size)
                firsts = source[tuple(slice(None if it == axis else 1) for it in axes)]
                starts = [] if rest else np.flatnonzero(_flat_keys(firsts) == ids[0]).tolist()
                for start in starts[:_MOST_CANDIDATES]:
                    yield _Place(number, (*[slice(None)] * axis, slice(start, start + width)))
