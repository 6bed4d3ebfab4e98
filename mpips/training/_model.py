"""The contract between a model and the training loop."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from mpips.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from mpips import Worker
    from mpips.training._option import Option, Settings
    from mpips.training._run import Run
    from mpips.training._source import Source
    from mpips.training._stored import Stored

Metrics = dict[str, Any]
FEATURES = ("table", "libsvm", "criteo")
"""The formats whose rows are features. The loop fits, saves and applies their ``Columns``."""
CONSTANT = "constant"
"""Among metrics, what the best constant prediction would reach. It is compared, not reported."""


class Predicted(NamedTuple):
    """A number, or a row of numbers, for each of some input rows; and their cells to --keep."""

    values: NDArray[Any]
    kept: Any = None


class _ClassName:
    def __get__(self, instance: object, owner: type) -> str:
        return owner.__name__.lower()


class Model:
    """What a model tells the loop. Its docstring is the help of its ``train`` command.

    Most models write ``setup``, ``step``, ``score`` and ``predict``. The other methods have
    defaults in terms of these. In training each worker has an instance, with live ``tables``.
    A saved model is an instance too, which needs no MPI: it gets ``open`` in place of ``setup``.
    """

    name: ClassVar[Any] = _ClassName()
    """Saved with a run, and checked when it is opened. By default the class's, in lower case."""
    options: ClassVar[tuple[Option, ...]] = ()
    """Its own. One with the name of a shared option takes that one's place."""
    unsupported: ClassVar[Mapping[str, str]] = {}
    """Shared options that it refuses, each with the reason."""
    formats: ClassVar[tuple[str, ...]] = FEATURES
    """The values of --format."""
    labelled: ClassVar[bool] = True
    """Whether rows of features come with a label."""
    raw_numbers: ClassVar[bool] = False
    """Whether a table's batches hold its ``numbers`` as they are, besides their bins' keys."""

    default_epochs: ClassVar[int] = 5
    """The epochs of a run that has neither --epochs nor validation rows."""
    validates: ClassVar[bool] = True
    """Whether a run with no --epochs sets rows aside unasked."""
    resumes_mid_epoch: ClassVar[bool] = True
    """False if an interrupted epoch starts again; its rows then count only once."""

    criterion = "loss"
    """The score that validation minimises, or ``maximizes``."""
    maximizes = False
    tests_epoch = True
    """Whether --test is scored after the epoch under way. The finished model's always is."""
    classes: list[Any] | None = None
    """A classifier's labels. It predicts a probability for each, or one for the second of two."""

    run: Run
    """The job that trains it. A saved model has none."""
    log = logging.getLogger("mpips")
    """In training it is ``run.log``."""

    def __init__(self, settings: Settings, tables: Mapping[str, Any]) -> None:
        self.settings = settings
        """The value of each option, as given or as chosen."""
        self.tables = tables
        """Its tables and arrays by name, live or saved."""

    # Options, and stored runs. These are asked of the class that names the command.

    @classmethod
    def variant(cls, settings: Settings) -> type[Model]:
        """Return the class that trains and predicts with these settings, if that is another.

        Raise ``OptionError`` if they do not go together. It is asked for a saved model too.
        """
        return cls

    @classmethod
    def upgrade(cls, given: dict[str, Any], chosen: dict[str, Any], state: dict[str, Any]) -> None:
        """Bring a stored run's options and a worker's state up to date, in place."""

    @classmethod
    def label_kind(cls, settings: Settings) -> str | None:
        """Return whether a table's labels are "classes" or "numbers"; None if the data decides."""
        return None

    # Training. Every worker makes each call, so all but ``step`` may use collectives.

    @classmethod
    def format_for(cls, settings: Settings, earlier: Stored | None) -> Any:
        """Return the ``format`` that a run's inputs are read with, unless they are ``FEATURES``."""
        return settings.format

    def setup(self, run: Run) -> None:
        """Choose settings and declare tables, in a new, resumed or continued run alike."""
        raise NotImplementedError

    def start(self, old: Stored | None) -> None:
        """Give the tables their first rows: by default those of the --init-from run, if any.

        It follows ``reset``, and ``setup`` unless the run resumes or continues another.
        """
        if old:
            self.run.copy_tables(old, self.tables)

    def reset(self) -> None:
        """Go back to the untrained model, for the second start. Epochs count from 0 again."""
        for table in self.tables.values():
            self.run.ps.clear(table)

    def step(self, batch: Any) -> float:
        """Learn from a batch, and return its summed loss."""
        raise NotImplementedError

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        """Train for an epoch. Yield rows and their summed loss wherever the job may be saved."""
        for batch in self.run.batches(epoch):
            yield len(batch), self.step(batch)

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        """Return the epoch's metrics, given its sums over all workers. Every write is visible.

        --tol watches the first of them, unless one is named "converged" and says so itself.
        """
        return {"loss": loss / rows}

    def summary(self) -> Metrics:
        """Return what summary.json says of the model as it stands, besides its metrics."""
        return {}

    def keys_by_table(self) -> Iterator[tuple[Any, Mapping[str, NDArray[Any]]]]:
        """Yield batches of the data, each with the keys that it uses in each table, for --plan."""
        for batch in self.run.data.read():
            yield batch, dict.fromkeys(self.run._keyed_by_input, batch.keys)

    def state_dict(self) -> dict[str, Any]:
        """Return the JSON values and arrays that a checkpoint keeps besides the tables."""
        return {}

    # Answers. ``score`` and ``evaluate`` serve live and saved tables alike.

    @classmethod
    def opened(cls, stored: Stored) -> Self:
        """Return the model that a run has saved."""
        model = cls(stored.settings, stored.tables)
        model.open(stored)
        return model

    def open(self, stored: Stored) -> None:
        """Take what a saved model needs from ``stored.state``, its ``state_dict()``."""

    def score(self, batch: Any) -> Mapping[str, NDArray[Any]]:
        """Return, for the ``criterion`` and any other score, its value in each row."""
        raise NotImplementedError

    def evaluate(self, source: Source, ps: Worker | None = None) -> Metrics:
        """Return the quality on ``source``: by default, the weighted mean of each ``score``.

        With ``ps`` it is collective, and each worker reads a share. Under ``CONSTANT`` it may give
        the ``criterion`` of the best constant prediction, which is 0 if all labels are equal.
        """
        import numpy as np

        sums: Counter[str | None] = Counter()
        for batch in source.read(part=(ps.rank, ps.size) if ps else None):
            weights = np.ones(len(batch)) if batch.weights is None else batch.weights.astype(float)
            sums.update({name: weights @ rows for name, rows in self.score(batch).items()})
            sums[None] += weights.sum()
        if ps:
            sums = ps.comm.allreduce(sums, lambda own, other: own.update(other) or own)
        if not (weight := sums.pop(None, 0)):
            raise InputError(f"there are no rows to score in {source}")
        return {str(name): total / weight for name, total in sums.items()}

    def predict(self, batch: Any) -> NDArray[Any]:
        """Return a number, or a row of numbers, for each row of a batch."""
        raise NotImplementedError

    def predictions(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        """Yield the predictions for share ``part`` of ``source``, in order."""
        for batch in source.read(part=part):
            yield Predicted(self.predict(batch), batch.kept)

    def report(self, summary: Metrics) -> Iterable[str]:
        """Return lines to print after training. The model is saved, and may amend ``summary``."""
        return ()
