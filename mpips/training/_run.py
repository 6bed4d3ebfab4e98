"""What the loop offers a model while it trains: its data, its tables and its settings."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain, pairwise, repeat
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

import mpips
from mpips.data import Batch, Columns, estimate_rows
from mpips.data.columns.batch import join_rows
from mpips.errors import InputError
from mpips.training._option import Settings
from mpips.training._plan import Plan
from mpips.training._record import Record
from mpips.training._source import Source
from mpips.training._stored import Stored

Item = TypeVar("Item")
Fetched = TypeVar("Fetched")

_SILENT = logging.Logger("silent", logging.CRITICAL)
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
    initial: Stored | None
    """The run of --init-from, unless the job resumes."""
    tables: dict[str, Any]
    """What ``table`` and ``array`` have declared."""

    _dataset: Any = None  # of ``training``, and the last of its epochs that ``batches`` gave
    _batches: Any = None
    _crosses_network = False
    _dialect: str | None = None
    _logged_at = 0.0  # the seconds of the last epoch in the log

    def __init__(
        self, ps: mpips.Worker, plan: Plan, record: Record, earlier: Any, initial: Any
    ) -> None:
        self.ps, self.earlier, self.initial, self.tables = ps, earlier, initial, {}
        self._plan, self._record, self.workers = plan, record, plan.workers or ps.size
        self.given = given = plan.settings
        self.folder, self.valid, self.test = given.out, given.valid, given.test
        self.data = self.training = given.data
        self.resumed = earlier.state if ps.restored else {}
        self.log = _SILENT if ps.rank else logging.getLogger("mpips")
        self._settings, self._fixed = Settings(**vars(given)), set[str]()
        self._keyed_by_input: list[str] = []

    @cached_property
    def rows(self) -> int:
        """The rows of ``data``: exact or nearly, and the same for any container. Collective."""
        if isinstance(format := self.data.format, Columns):
            return format.rows
        return int(self.ps.allreduce(0 if self.ps.rank else estimate_rows(self.data.paths, format)))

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
        """Whether its tables should ``combine``. Two workers miss only one step of each other's."""
        model = self._settings.consistency or mpips.ASP()
        may_sum = isinstance(model, mpips.ASP | mpips.SSP) and not model.scale_by_staleness
        return may_sum and self.workers > 2

    def choose(self, **values: Any) -> None:
        """Set these options, but for those that were given. Every worker must choose alike.

        Choices are in ``Model.settings``, the log and summary.json. A resumed or continued run
        chooses again, but keeps what was chosen for the options that define the model.
        """
        changes = []
        for name, value in values.items():
            option, given = self._plan.options[name], getattr(self.given, name)
            is_open = given in (None, ()) and name not in self._fixed
            if is_open and value != getattr(self._settings, name):
                setattr(self._settings, name, value)
                self._record.chosen[name] = shown = option.recorded(value)
                changes.append(option.spelled(shown))
        if changes:
            self.log.info("chose %s", " ".join(changes))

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
        settings = self._settings
        flags: dict[str, Any] = {"consistency": settings.consistency or mpips.ASP()}
        if not plain:
            self._keyed_by_input.append(name)
            flags |= {n: getattr(settings, n) for n in ("admit_after", "max_rows", "expire_after")}
            flags["filters"] = settings.filter
            flags["storage"] = None if settings.storage == "float32" else settings.storage
            if settings.key_end is not None:
                flags["key_range"] = mpips.KeyRange(settings.key_start, settings.key_end)
        self.tables[name] = self.ps.table(name, dim, dtype, **flags | options)
        return self.tables[name]

    def array(self, name: str, shape: Any, dtype: DTypeLike = "float32", **options: Any) -> Any:
        """Declare one of its dense arrays, with the arguments of ``ps.array``. Collective."""
        options.setdefault("consistency", self._settings.consistency or mpips.ASP())
        self.tables[name] = self.ps.array(name, shape, dtype, **options)
        return self.tables[name]

    def _sparse_tables(self) -> list[mpips.Table]:
        return [table for table in self.tables.values() if isinstance(table, mpips.Table)]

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

    def sample(self, rows: int) -> Batch:
        """Return about so many random rows of ``training``, alike on all workers. Collective."""
        start, end = self.training.subset or (0, 1)
        some = self.training._subset(start, min(start + rows / max(self.rows, 1), end))
        own = list(some.read(part=(self.ps.rank, self.ps.size)))
        if not (batches := list(chain(*self.ps.comm.allgather(own)))):
            raise InputError(f"there is nothing to train on in {self.data}")
        return join_rows(batches)

    def own_states(self) -> Iterator[dict[str, Any]]:
        """Yield this worker's share of ``earlier.states``. Each goes to exactly one worker."""
        return self.earlier.states((self.ps.rank, self.ps.size)) if self.earlier else iter(())

    def batches(self, epoch: int, size: int | None = None, **options: Any) -> Iterator[Any]:
        """Yield this worker's shuffled batches of ``training``, by default of --batch-size rows.

        A resumed job gets only the rows that it has not yet trained on. The first call
        declares the dataset, with any ``options`` for ``ps.dataset``. Collective.
        """
        if self._dataset is None:
            name = "train" if self.training is self.data else "train-without-valid"
            options |= self.training._reader_options() | {"batch_size": size or self._batch_size()}
            cache = self._record.last_epoch(self._plan) > 1
            self._dataset = self.ps.dataset(name, self.training.paths, cache=cache, **options)
            self._tell_dialect(self._dataset.dialect)
        self._batches = self._dataset.epoch(epoch)
        return self._batches

    def _tell_dialect(self, dialect: str | None) -> None:
        if dialect and not self._dialect:
            self.log.info("%s", dialect)
            self._dialect = dialect

    def _batch_size(self) -> int:
        if not self._settings.batch_size:
            steps = _STEPS_PER_WORKER * self.workers
            self.choose(batch_size=int(np.clip(self.rows // steps, *_BATCH_SIZES)))
        return self._settings.batch_size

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
        if are_batches := items is self._batches:
            # A batch that is only peeked at is not lost to a checkpoint.
            pairs: Any = zip(items, repeat(self._dataset.peek))
        else:
            pairs = ((item, lambda it=it: it) for item, it in pairwise(chain(items, [None])))
        prepare = prepare or (lambda item: item)
        fetched: list[Fetched] = []
        prepared: list[Any] = []
        for step, (item, peek) in enumerate(pairs):
            if step == 1 and not self._crosses_network:
                self._crosses_network = any(s["bytes_sent"] for s in self.ps.stats()["servers"])
            looks_ahead = self._crosses_network and (step > 0 or not are_batches)
            with self.ps.grouped():
                if not fetched:
                    fetched.append(fetch(prepared.pop() if prepared else prepare(item)))
                if looks_ahead and stale and (upcoming := peek()) is not None:
                    fetched.append(fetch(prepare(upcoming)))
            if looks_ahead and not stale and (upcoming := peek()) is not None:
                prepared.append(prepare(upcoming))
            yield item, fetched.pop(0)
