"""What the loop offers a model while it trains: its data, its tables and its settings."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

import mpips
from mpips.data.columns.batch import join_rows
from mpips.errors import InputError
from mpips.training._option import Settings
from mpips.training._plan import Plan
from mpips.training._record import Record
from mpips.training._shared_options import INPUTS
from mpips.training._source import Source
from mpips.training._stored import Stored

log = logging.getLogger("mpips")
_SILENT = logging.Logger("silent", logging.CRITICAL)

Item = TypeVar("Item")
Fetched = TypeVar("Fetched")

_STEPS_PER_WORKER, _BATCH_SIZES = 64, (8, 1024)  # in an epoch, unless a model chooses otherwise


class Run:
    """One worker's view of a training run."""

    ps: mpips.Worker
    workers: int
    """The count that defaults should suit: ``ps.size``, or that of the job in --plan."""
    folder: Path
    """--out."""
    given: Settings
    """The options as they were given or inherited, without what has been chosen since."""
    earlier: Stored | None
    """The checkpoint that the job resumes (``ps.restored``) or continues (``ps.continued``)."""
    resumed: dict[str, Any]
    """``earlier.state`` if the job resumes, and otherwise empty."""
    log: logging.Logger
    """The package's log on worker 0. It is silent on the others, so that a line appears once."""
    data: Source
    """All rows of DATA, those set aside for validation included."""
    training: Source
    """The rows to train on now. It becomes ``data`` at the second start."""
    valid: Source
    """--valid, or the rows set aside; false if there are none. ``evaluate`` gets this object."""
    test: Source
    """Likewise for --test."""
    initial: Stored | None = None
    """The run of --init-from, unless the job resumes."""
    tables: dict[str, Any]
    """What ``table`` and ``array`` have declared."""

    def __init__(
        self, ps: mpips.Worker, plan: Plan, record: Record, earlier: Stored | None
    ) -> None:
        self.ps, self.folder, self.earlier, self.tables = ps, plan.settings.out, earlier, {}
        self.given, self._settings = plan.settings, Settings(**vars(plan.settings))
        self._plan, self._record, self.workers = plan, record, plan.workers or ps.size
        self.resumed = earlier.state if earlier and ps.restored else {}
        self.log = _SILENT if ps.rank else log
        self._keyed_by_input: list[str] = []
        self.data, self.valid, self.test = (getattr(self.given, name) for name in INPUTS)
        self.training = self.data
        self._fixed: set[str] = set()
        self._dataset: mpips.Dataset[Any] | None = None
        self._crosses_network = False
        self._dialect: str | None = None

    @cached_property
    def rows(self) -> int:
        """The rows of ``data``: exact or nearly, and the same for any container. Collective."""
        return int(self.ps.allreduce(0 if self.ps.rank else self._count_rows()))

    def _count_rows(self) -> int:
        data = self.data
        if isinstance(data.format, mpips.data.Columns):
            return data.format.rows
        return mpips.data.estimate_rows(data.paths, data.format)

    @property
    def valid_rows(self) -> float:
        """About how many of them are set aside. Collective."""
        validation = self._record.validation
        return validation.share * self.rows if validation and validation.share else 0

    @property
    def epochs(self) -> int:
        """The most epochs that the run takes from its start, or from its second start."""
        return self._record.last_epoch(self._plan) - self._record.search_epochs

    @property
    def is_async(self) -> bool:
        """Whether the tables are under asp, so that a step may use rows of any age."""
        return isinstance(self._settings.consistency, mpips.ASP | None)

    @property
    def combines(self) -> bool:
        """Whether tables should combine. Two workers miss just one step of each other's anyway."""
        model = self._settings.consistency or mpips.ASP()
        is_stale = isinstance(model, mpips.ASP | mpips.SSP) and not model.scale_by_staleness
        return self.workers > 2 and is_stale

    def choose(self, **values: Any) -> None:
        """Set these options, but for those that were given. Every worker must choose alike.

        Choices are in ``Model.settings``, the log and summary.json. A resumed or continued run
        chooses again, but keeps what was chosen for the options that define the model.
        """
        changes = []
        for name, value in values.items():
            option = self._plan.options[name]
            if self._is_open(name) and value != getattr(self._settings, name):
                setattr(self._settings, name, value)
                self._record.chosen[name] = shown = option.recorded(value)
                changes.append(option.spelled(shown))
        if changes and self.ps.rank == 0:
            log.info("chose %s", " ".join(changes))

    def _is_open(self, name: str) -> bool:
        return getattr(self.given, name) in (None, ()) and name not in self._fixed

    def _fix(self, **values: Any) -> None:
        """Choose for the model, which then has no say."""
        self.choose(**values)
        self._fixed.update(values)

    def table(
        self,
        name: str,
        dim: int = 1,
        dtype: DTypeLike = "float32",
        *,
        plain: bool = False,
        **options: Any,
    ) -> mpips.Table:
        """Declare one of the model's tables, with the arguments of ``ps.table``. Collective.

        Flags such as --max-rows apply to it, unless ``options`` say otherwise. A ``plain`` table,
        whose keys are not the input's, takes only --consistency.
        """
        flags = self._table_flags(plain)
        self._keyed_by_input += [] if plain else [name]
        self.tables[name] = self.ps.table(name, dim, dtype, **flags | options)
        return self.tables[name]

    def array(self, name: str, shape: Any, dtype: DTypeLike = "float32", **options: Any) -> Any:
        """Declare one of its dense arrays, with the arguments of ``ps.array``. Collective."""
        flags = self._table_flags(plain=True)
        self.tables[name] = self.ps.array(name, shape, dtype, **flags | options)
        return self.tables[name]

    def _sparse_tables(self) -> list[mpips.Table]:
        return [table for table in self.tables.values() if isinstance(table, mpips.Table)]

    def _table_flags(self, plain: bool) -> dict[str, Any]:
        settings = self._settings
        flags: dict[str, Any] = {"consistency": settings.consistency or mpips.ASP()}
        if not plain:
            flags |= {n: getattr(settings, n) for n in ("admit_after", "max_rows", "expire_after")}
            flags["filters"] = settings.filter
            flags["storage"] = None if settings.storage == "float32" else settings.storage
            if settings.key_end is not None:
                flags["key_range"] = mpips.KeyRange(settings.key_start, settings.key_end)
        return flags

    def copy_tables(self, old: Stored, names: Iterable[str]) -> None:
        """Copy this worker's share of some of ``old``'s tables and arrays, with the keys' names."""
        ps, saved = self.ps, old.tables
        for name in names:
            if name not in saved:
                raise InputError(
                    f"{old.folder} has no table {name!r}; "
                    "--init-from needs a run of the same kind of model"
                )
            source, target = saved[name], self.tables[name]
            before, now = (getattr(each, "dim", None) or each.shape for each in (source, target))
            if before != now:
                raise InputError(
                    f"table {name!r} has dimension {before} in {old.folder} and {now} here; "
                    "use the settings of that run"
                )
            if isinstance(target, mpips.Array):
                if ps.rank == 0:
                    target.put(source.pull())
                continue
            for keys, values in source.scan(part=(ps.rank, ps.size)):
                target.put(keys, values)
                # The new input may lack some of the old model's keys, and would not name those.
                if not saved._names.empty:
                    strings, named = saved._names.look_up(keys)
                    ps.name_keys(strings.take(np.flatnonzero(named)), keys=keys[named])

    def sample(self, rows: int) -> mpips.data.Batch:
        """Return about so many random rows of ``training``, alike on all workers. Collective."""
        start, end = self.training.subset or (0, 1)
        some = self.training._subset(start, min(start + rows / max(self.rows, 1), end))
        own = list(some.read(part=(self.ps.rank, self.ps.size)))
        if not (batches := list(chain(*self.ps.comm.allgather(own)))):
            raise InputError(f"there is nothing to train on in {self.data}")
        return join_rows(batches)

    def own_states(self) -> Iterator[dict[str, Any]]:
        """Yield this worker's share of ``earlier.states``. Each goes to exactly one worker."""
        states = self.earlier.states if self.earlier else ()
        return (states[old] for old in range(self.ps.rank, len(states), self.ps.size))

    def batches(self, epoch: int, size: int | None = None, **options: Any) -> Iterator[Any]:
        """Yield this worker's shuffled batches of ``training``, by default of --batch-size rows.

        A resumed job gets only the rows that it has not yet trained on. The first call
        declares the dataset, with any ``options`` for ``ps.dataset``. Collective.
        """
        if self._dataset is None:
            if not size:
                self._choose_batch_size()
            name = "train" if self.training is self.data else "train-without-valid"
            size, cache = size or self._settings.batch_size, self._record.last_epoch(self._plan) > 1
            options |= self.training._reader_options()
            paths = self.training.paths
            self._dataset = self.ps.dataset(name, paths, batch_size=size, cache=cache, **options)
            self._tell_dialect(self._dataset.dialect)
        return _Batches(self._dataset.epoch(epoch), self._dataset.peek)

    def _tell_dialect(self, dialect: str | None) -> None:
        if dialect and not self._dialect and self.ps.rank == 0:
            log.info("%s", dialect)
        self._dialect = self._dialect or dialect

    def _choose_batch_size(self) -> None:
        if not self._settings.batch_size:
            steps = _STEPS_PER_WORKER * self.workers
            self.choose(batch_size=int(np.clip(self.rows // steps, *_BATCH_SIZES)))

    def fetch_ahead(
        self,
        items: Iterable[Item],
        fetch: Callable[[Any], Fetched],
        *,
        stale: bool,
        prepare: Callable[[Item], Any] | None = None,
    ) -> Iterator[tuple[Item, Fetched]]:
        """Yield each of ``items``, such as ``batches(epoch)``, with ``fetch(prepare(item))``.

        ``fetch`` starts pulls and writes nothing. If servers are on other nodes, the next item is
        prepared while this one's rows travel. If rows may be a step ``stale``, it is fetched too.
        """
        pairs: Any
        if isinstance(items, _Batches):
            # A batch that is only peeked at is not lost to a checkpoint.
            pairs = ((batch, items.peek) for batch in items)
        else:
            pairs = ((item, lambda it=it: it) for item, it in pairwise(chain(items, [None])))
        prepare = prepare or (lambda item: item)
        fetched: list[Fetched] = []
        prepared: list[Any] = []
        for step, (item, peek) in enumerate(pairs):
            if step == 1 and not self._crosses_network:
                self._crosses_network = any(s["bytes_sent"] for s in self.ps.stats()["servers"])
            looks_ahead = self._crosses_network and (step > 0 or not isinstance(items, _Batches))
            with self.ps.grouped():
                if not fetched:
                    fetched.append(fetch(prepared.pop() if prepared else prepare(item)))
                if looks_ahead and stale and (upcoming := peek()) is not None:
                    fetched.append(fetch(prepare(upcoming)))
            if looks_ahead and not stale and (upcoming := peek()) is not None:
                prepared.append(prepare(upcoming))
            yield item, fetched.pop(0)


class _Batches(Iterator[Any]):
    def __init__(self, batches: Iterator[Any], peek: Callable[[], Any]) -> None:
        self._batches, self.peek = batches, peek

    def __next__(self) -> Any:
        return next(self._batches)
