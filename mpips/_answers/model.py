"""``mpips.load``: a saved model's tables, and its answers if ``mpips train`` made it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._answers.classes import likeliest
from mpips._answers.saved import chosen_tag, is_run, run_record, scorer_of
from mpips._answers.vectors import AnyVectors, Vectors, as_names
from mpips._checkpoint import SavedModel, SavedTable, open_model
from mpips._checks import whole
from mpips.data import Columns
from mpips.errors import InputError
from mpips.training import _records as records
from mpips.training._application import Predicted, Scorer
from mpips.training._formats import as_trained
from mpips.training._position import Position
from mpips.training._source import Source

if TYPE_CHECKING:
    from mpips._answers.recommend import Request


class Model(SavedModel):
    """The tables and arrays of one checkpoint, by name.

    ``step`` is its clock, ``path`` its folder and ``states[i]`` worker i's ``ps.state``. A model
    that ``mpips train`` made can also predict and evaluate. Their ``data`` is paths, a pandas or
    Arrow table, a NumPy or SciPy matrix ``X``, or ``(X, y)``.
    """

    @property
    def classes(self) -> list[Any] | None:
        """A classifier's labels. Of two, ``predict`` gives the probability of the second."""
        return self._scorer.classes

    def predict(self, data: Any, *, top: int | None = None, format: str | None = None) -> Any:
        """Return an array with what ``mpips predict`` prints for each row of ``data``.

        With ``top``, return two arrays of that many columns: each row's likeliest classes, and
        their probabilities.
        """
        if top is not None:
            self._require_classes()
            top = whole("top", top, least=1)
        classes = self.classes
        blocks = [values for values, _ in self._predict(Source.of(data, format))] or [np.empty(0)]
        if classes is None or not (top or blocks[0].ndim > 1):
            return np.concatenate(blocks)
        ranked = [likeliest(block, top or 1) for block in blocks]
        chosen, probabilities = map(np.concatenate, zip(*ranked, strict=True))
        labels = np.asarray(classes)[chosen]
        return (labels, probabilities) if top else labels[:, 0]

    def evaluate(self, data: Any, *, format: str | None = None) -> dict[str, Any]:
        """Return the model's quality on labelled ``data``, as ``mpips evaluate`` prints it."""
        return records.reported(self._evaluate(Source.of(data, format)))

    def recommend(
        self, users: Any = None, top: int = 10, *, exclude: Any = (), history: Any = ()
    ) -> Any:
        """Return what ``mpips recommend`` prints, as an Arrow table whose ids are text.

        ``users`` is an id, a list of them, or a ``pathlib.Path`` with one a line.
        """
        import pyarrow as pa

        from mpips._answers.recommend import COLUMNS, Recommender

        schema = pa.schema(zip(COLUMNS, (pa.large_string(),) * 2 + (pa.float32(),), strict=True))
        blocks = Recommender(self._request(users, top, exclude, history)).tables()
        return pa.concat_tables([schema.empty_table(), *(block.cast(schema) for block in blocks)])

    def similar(self, names: Any, top: int = 10, *, table: str | None = None) -> Any:
        """Return what ``mpips similar`` prints for a name or a list of them, as an Arrow table."""
        return self._vectors(table).similar(as_names(names), whole("top", top, least=1))

    def vectors(self, names: Any, table: str | None = None) -> NDArray[Any]:
        """Return a row for each of ``names``; an unknown one raises ``InputError``."""
        rows = self._vectors(table).pull(as_names(names))
        return rows[0] if np.isscalar(names) else rows

    @cached_property
    def _vector_tables(self) -> tuple[str, ...]:
        """Those that the application declares."""
        return self._scorer.vector_tables if self.states and is_run(self.states[0]) else ()

    def _vectors(self, table: str | None) -> Vectors:
        tables = [name for name, member in self.items() if isinstance(member, SavedTable)]
        if table is None:
            wide = [name for name in tables if self[name].dim > 1]
            usual = self._vector_tables[:1] or wide or tables
            table = usual[0] if len(usual) == 1 else None
        if table not in tables:
            problem = f"has no table {table!r}" if table else "has no single table of vectors"
            raise InputError(
                f"{self.path.parent} {problem}; choose with --table (table=) "
                f"among those that it has: {', '.join(tables) or 'none'}"
            )
        assert table is not None
        return (
            self._scorer.vectors(table) if table in self._vector_tables else AnyVectors(self, table)
        )

    def _request(self, users: Any, top: int, exclude: Any, history: Any) -> "Request":
        from mpips._answers.recommend import Request
        from mpips._models.mf.factors import Factors

        if not isinstance(self._scorer, Factors):
            raise InputError(
                f"recommending needs a run of `mpips train mf`, and {self.path.parent} is one of "
                f"`mpips train {self._position.application}`"
            )
        sources = (Source.of(() if data is None else data) for data in (exclude, history))
        return Request(self._scorer, users, whole("top", top, least=1), *sources)

    @cached_property
    def _position(self) -> Position:
        return Position.of(run_record(self.states[0], self.path.parent))

    @cached_property
    def _scorer(self) -> Scorer:
        return scorer_of(self)

    def _predict(
        self, source: Source, part: tuple[int, int] | None = None, keep: Sequence[str] = ()
    ) -> Iterator[Predicted]:
        rows = as_trained(source, self._position)
        if isinstance(rows.format, Columns):
            rows = replace(rows, format=rows.format.for_prediction(keep))
        yield from self._scorer.predict(rows, part)
        source.skipped_lines = rows.skipped_lines

    def _evaluate(self, source: Source) -> dict[str, Any]:
        rows = as_trained(source, self._position)
        scores = self._scorer.evaluate(rows)
        source.skipped_lines = rows.skipped_lines
        return records.plain(scores)

    def _require_classes(self) -> None:
        if self.classes is None:
            raise InputError(f"--top lists classes, and the model in {self.path.parent} has none")


def load(dir: str | os.PathLike[str], tag: str | None = None) -> Model:
    """Open the model in ``dir``, or its checkpoint with ``tag``. Needs no MPI; reads no rows.

    The model is the newest checkpoint, or the best epoch of a run that ``mpips train`` validated.
    ``dir`` may also be one ``step-*`` folder. A damaged checkpoint raises ``CheckpointError``, at
    once or when the damaged part is read.
    """
    return open_model(Model, dir, chosen_tag(dir) if tag is None else tag)
