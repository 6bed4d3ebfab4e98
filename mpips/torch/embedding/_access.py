"""A worker's dealings with one table: the rows that it fetches and the gradients that it sends."""

import threading
import uuid
from collections import deque
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from mpips._worker import framework
from mpips._worker.framework import Framework, Hook, clock_of, declaration_of, group_of
from mpips.consistency import BSP, slack_of
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.torch.embedding._gradient import RowGradient
from mpips.torch.embedding._prefetching import Lookup, Prefetcher, start_pull

_MAX_PREFETCHED = 8
# A prefetch that is not used within so many steps is dropped, not served ever staler.
_PREFETCH_STEPS = 2

KEEPING_ROWS = (
    'to keep the rows as they are, call ps.checkpoint("best"), and later build the model on the '
    'tables of mpips.load(dir, "best")'
)
NOT_IN_OPTIMIZER = (
    "the embedding on the table {!r} has a gradient, but the optimizer was not given its weight; "
    "give it model.parameters() to train the rows, or freeze them with requires_grad_(False)"
)


class _Prefetches(threading.local):
    """Holds back a thread's prefetches until each table that prefetches has one, to group them.

    The next forward or backward call sends whatever is still held.
    """

    def __init__(self, _: Framework) -> None:
        self._tables: set[TableAccess] = set()
        self._held: list[tuple[TableAccess, Lookup]] = []

    def add(self, access: "TableAccess", lookup: Lookup) -> None:
        self._tables.add(access)
        self._held.append((access, lookup))
        if len(self._held) >= len(self._tables):
            self.send()

    def send(self) -> None:
        if held := self._held:
            self._held = []
            with group_of(held[0][0].table):
                for access, lookup in held:
                    lookup.pull = access.start_pull(lookup.keys)


class TableAccess:
    """A live table's prefetched rows and unsent gradient, shared by the modules that use it.

    While ``watcher`` is armed, ``before_use`` is called before the program itself uses the table.
    """

    def __init__(self, table: Any, before_use: Hook) -> None:
        self.table, self._framework = table, framework.framework_of_table(table)
        self.dtype: torch.dtype = getattr(torch, str(table.dtype))
        self.gradient = RowGradient(table.name, table.dim, self.dtype)
        self.watcher = framework.UseWatcher(table, before_use)
        #: Whether a trainer pushes the gradient, and what foresees the lookups of its model.
        self.held = False
        self.prefetcher: Prefetcher | None = None
        #: By their ids, the weights whose last call was in ``eval()``, with autograd on.
        self.evaluated: dict[int, torch.Tensor] = {}
        #: How often this worker has pushed a gradient and loaded rows, and some keys in use.
        self.pushes = self.loads = 0
        self.recent_keys: Keys = np.empty(0, np.uint64)
        self.token = uuid.uuid4().hex
        self._collected: Lookup | None = None
        self._clocked = slack_of(declaration_of(table).consistency) is not None
        self._prefetched: deque[Lookup] = deque(maxlen=_MAX_PREFETCHED)
        self._prefetches = self._framework.shared(_Prefetches)
        # Rows that were loaded but that BSP does not show yet, and the clock at which it will.
        self._loaded: tuple[NDArray[Any], int] | None = None
        # A group of an optimizer that has the weight, and the rate that it had at first.
        self._first_rate: tuple[dict[str, Any] | None, float] = None, 0.0

    def __reduce__(self) -> NoReturn:
        raise InputError(
            f"an embedding cannot be copied or pickled while its rows are in the table "
            f"{self.table.name!r} on the servers; {KEEPING_ROWS}"
        )

    def start_pull(self, keys: Keys) -> Any:
        with self.watcher:
            return start_pull(self.table, keys)

    def prefetch(self, ids: Keys) -> None:
        self._prefetched.append(Lookup.of(ids))
        # A read belongs to the clock at which it is issued, so a clocked one must wait for its own.
        if not self._clocked:
            self._prefetches.add(self, self._prefetched[-1])

    def clock_advanced(self) -> None:
        for lookup in self._prefetched if self._clocked else ():
            lookup.pull = self.start_pull(lookup.keys)

    def fetch(self, ids: Keys) -> tuple[Lookup, NDArray[Any]]:
        """Return the distinct keys of ``ids`` and their rows."""
        self._prefetches.send()
        found = (i for i, each in enumerate(self._prefetched) if np.array_equal(each.ids, ids))
        if (index := next(found, None)) is None:
            lookup = self.prefetcher.look_up(self.table, ids) if self.prefetcher else Lookup.of(ids)
        else:
            lookup = self._prefetched[index]
            del self._prefetched[index]
        lookup.pull = lookup.pull or self.start_pull(lookup.keys)
        rows = lookup.pull.wait()
        if lookup.pushed_since:
            outdated = np.isin(lookup.keys, np.concatenate(lookup.pushed_since))
            rows[outdated] = self.start_pull(lookup.keys[outdated]).wait()
        if self._loaded is not None:
            loaded, visible_at = self._loaded
            if clock_of(self.table) < visible_at:
                covered = lookup.keys < len(loaded)
                rows[covered] = loaded[lookup.keys[covered]]
            else:
                self._loaded = None
        if not self.pushes:
            self.recent_keys = lookup.keys
        return lookup, rows

    def load(self, matrix: torch.Tensor) -> None:
        """Overwrite the row of each id ``i`` with ``matrix[i]``."""
        rows = matrix.detach().to("cpu", self.dtype, copy=True).numpy()
        self.table.put(np.arange(len(rows), dtype=np.uint64), rows)
        self.loads += 1
        self._prefetched.clear()
        if isinstance(model := declaration_of(self.table).consistency, BSP):
            self._loaded = rows, clock_of(self.table) + model.lag + 1

    def collect(self, weight: torch.Tensor, lookup: Lookup, keys: Keys, rows: torch.Tensor) -> None:
        """Take the gradient that backward has found for the ``keys`` of ``lookup`` that train."""
        self._prefetches.send()
        self.gradient.add(weight, keys, rows)
        self._collected = lookup

    def check_step(self, group: dict[str, Any] | None) -> None:
        """Refuse a step that would treat the rows unlike PyTorch. ``group`` has their weight."""
        name, sources = self.table.name, self.gradient.sources
        evaluated, self.evaluated = self.evaluated, {}
        if any(key not in sources and each.requires_grad for key, each in evaluated.items()):
            raise InputError(
                f"the embedding on the table {name!r} was called in eval(), where its rows get no "
                "gradient; call its train(), freeze it with requires_grad_(False), or score under "
                "torch.no_grad()"
            )
        if group is None or not sources or name in self._framework.rates_set:
            return
        rate = float(group.get("lr") or 0)
        if self._first_rate[0] is not group:
            self._first_rate = group, rate
        elif rate != self._first_rate[1]:
            raise InputError(
                f"the optimizer's learning rate has changed, which does not reach the rows of the "
                f"table {name!r}; call table.set_lr with each new rate for them, or once to keep "
                "one rate"
            )

    def start_push(self, share: float) -> Any:
        """Send the collected gradient, times ``share``, as one push; return its handle, if any."""
        self.watcher.disarm()
        (keys, rows), last, self._collected = self.gradient.take(), self._collected, None
        if not (len(keys) and share):
            return None
        values = (rows if share == 1 else rows * share).numpy(force=True)
        if last and keys is last.keys and hasattr(last.pull, "push"):
            handle, last.pull = last.pull.push(values), None
        else:
            handle = self.table.push_async(keys, values)
        self.pushes, self.recent_keys = self.pushes + 1, keys
        for lookup in self._prefetched:
            lookup.age += 1
            if not self._clocked:
                lookup.pushed_since.append(keys)
        while self._prefetched and self._prefetched[0].age > _PREFETCH_STEPS:
            self._prefetched.popleft()
        # A table that combines sends it with the next pull, so waiting would only hold that up.
        return None if declaration_of(self.table).combine else handle


def push_together(tables: Sequence[TableAccess], share: float) -> None:
    """Push the tables' gradients as one message a node, with whatever else has gathered."""
    if tables:
        with group_of(tables[0].table):
            handles = [table.start_push(share) for table in tables]
        for handle in filter(None, handles):
            handle.wait()
