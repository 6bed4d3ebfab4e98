"""What an application gives the training loop, and what scores its saved model."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from mpips.errors import InputError
from mpips.training._model import Predicted as Predicted

if TYPE_CHECKING:
    from numpy.typing import NDArray

    import mpips
    from mpips._checkpoint import SavedModel
    from mpips.training._job import Job, Source
    from mpips.training._vectors import Vectors

Metrics = dict[str, Any]
MAY_CHANGE = {"may_change": True}
"""The metadata of a setting that does not define the model, so that a resumed run may differ."""
CONSTANT = "constant"
"""Among metrics, what the best constant prediction would reach. It is compared, not reported."""


class Application(ABC):
    """One worker's part in training a model. The loop calls each method on every worker."""

    name: ClassVar[str]
    """The word after ``mpips train``."""

    monitor: ClassVar[str] = "loss"
    """The metric of ``end_epoch`` that ``--tol`` watches."""

    default_epochs: ClassVar[int]
    """The passes that a run takes if it has neither --epochs nor validation rows."""

    resumes_mid_epoch: ClassVar[bool] = True
    """False if an interrupted epoch starts again; its rows then count only once."""

    tables: list[mpips.Table]
    """The model's tables, the main one first; set by ``__init__``."""

    criterion: str | None = None
    """The metric of ``score`` that validation minimises."""

    maximizes: ClassVar[bool] = False
    """Whether a higher ``criterion`` is the better one."""

    gains_dwindle: bool = False
    """Whether the ``criterion`` improves by less in each epoch than in the one before."""

    all_equal: ClassVar[str] = "all labels in {data} are equal, so there is nothing to learn"
    """The warning for training rows on which a constant has no loss."""

    batch_size: int | None = None
    """Set by ``__init__`` if the training data is streamed; the loop then sets ``dataset``."""

    dataset: Any = None
    """The rows to train on, without those that are set aside."""

    validates: ClassVar[bool] = False
    """Whether a run with no --epochs sets rows aside. The application must stream its data."""

    def __init__(self, ps: mpips.Worker, job: Job, settings: Any) -> None:
        """Declare the tables. ``settings`` is a dataclass of JSON values."""
        self.ps, self.job, self.settings = ps, job, settings
        earlier = ps.restored or ps.continued
        self.inherited: dict[str, Any] = earlier[0]["app"] if earlier else {}
        """Worker 0's ``state_dict()`` in the checkpoint that the job resumes or continues."""

    @abstractmethod
    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        """Train for an epoch, yielding ``(rows, summed loss)`` wherever the clock should tick.

        The loop calls ``ps.clock()`` at each yield, so a checkpoint may be taken there.
        """

    def skipped_lines(self) -> int:
        """Return the bad lines of this worker's share that the epoch has passed over so far."""
        return (self.dataset or self.job.data).skipped_lines

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        """Return the epoch's metrics, equal on all workers, given its sums over all of them.

        Collective; every write of the epoch is visible. Under ``CONSTANT`` it may give the
        ``loss`` of a constant prediction, which is 0 if all labels are equal.
        """
        return {"loss": loss / rows}

    def score(self, source: Source) -> Metrics:
        """Return the quality on held-out rows, of which this worker reads its share. Collective.

        Under ``CONSTANT`` it may give the ``criterion`` of a constant prediction.
        """
        raise NotImplementedError

    def is_tested(self, epoch: int) -> bool:
        """Say whether --test is scored after this epoch, alike on all workers."""
        return True

    def least_gain(self, rows: float) -> float:
        """Return the gain in the ``criterion`` on so many held-out rows that may be mere chance."""
        return 0

    def restart(self) -> None:
        """Go back to the untrained model; ``steps`` then counts from epoch 0 again. Collective."""
        for table in self.tables:
            self.ps.clear(table)

    def converged(self, previous: Metrics | None, current: Metrics, tol: float) -> bool:
        """Say whether to stop, alike on all workers: by default, when the monitor settles."""
        if previous is None:
            return False
        before, now = previous[self.monitor], current[self.monitor]
        return abs(before - now) <= tol * abs(before)

    def summary(self) -> Metrics:
        """Return what ``summary.json`` holds besides the last epoch's metrics. Collective."""
        import numpy as np

        shares = self.tables[0].scan(part=(self.ps.rank, self.ps.size))
        nonzeros = sum(int(np.count_nonzero(values != 0)) for _, values in shares)
        return {"nonzeros": int(self.ps.allreduce(nonzeros))}

    @classmethod
    def named(cls, summary: Metrics, directory: Path) -> Metrics:
        """Return ``summary`` with names for its keys, which only the saved model has."""
        return summary

    def chosen_settings(self) -> dict[str, Any]:
        """Return the settings that the data has decided, for ``summary.json``."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """Return the JSON values and arrays to keep in a checkpoint besides the tables.

        Old worker i's are ``ps.restored[i]["app"]``; ``Model`` gets those of worker 0.
        """
        return {}

    def warm_start(self, saved: SavedModel) -> None:
        """Copy this worker's share of the tables of ``saved``, from ``mpips.load``."""
        self.copy_tables(saved, self.tables)

    def start_from_vectors(self, path: Path) -> None:
        """Carry out --init-vectors, if the command has that option. Collective."""
        raise NotImplementedError

    def copy_tables(self, saved: SavedModel, tables: list[mpips.Table]) -> None:
        for table in tables:
            try:
                source = saved[table.name]
            except KeyError:
                raise InputError(
                    f"{self.job.init_from} has no table {table.name!r}; "
                    "--init-from needs a run of the same kind of model"
                ) from None
            if source.dim != table.dim:
                raise InputError(
                    f"table {table.name!r} has dimension {source.dim} in {self.job.init_from} "
                    f"and {table.dim} here; use the settings of that run"
                )
            for keys, values in source.scan(part=(self.ps.rank, self.ps.size)):
                table.put(keys, values)
                self._copy_names(saved, keys)

    def _copy_names(self, saved: SavedModel, keys: NDArray[Any]) -> None:
        """The new input may lack some of the old model's keys, and would not name those."""
        import numpy as np

        if not saved._names.empty:
            strings, named = saved._names.look_up(keys)
            self.ps.name_keys(strings.take(np.flatnonzero(named)), keys=keys[named])


class Scorer(ABC):
    """A trained model, read without MPI. Each application's module has one named ``Model``."""

    classes: list[Any] | None = None
    """A classifier's labels. It predicts a probability for each, or one for the second of two."""

    vector_tables: ClassVar[tuple[str, ...]] = ()
    """The tables that hold named vectors. The first is the one that is meant if none is named."""

    def __init__(self, saved: SavedModel, settings: dict[str, Any], state: dict[str, Any]) -> None:
        """Take ``mpips.load``'s result, the run's settings and worker 0's ``state_dict()``."""
        self.saved, self.settings, self.state = saved, settings, state

    @abstractmethod
    def predict(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        """Yield the predictions for share ``part``, in order."""

    @abstractmethod
    def evaluate(self, source: Source) -> Metrics:
        """Return the model's quality on ``source``."""

    def vectors(self, table: str) -> Vectors:
        """Return one of the ``vector_tables``."""
        from mpips.training._vectors import Vectors

        return Vectors(self.saved, table)
