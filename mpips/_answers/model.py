"""``mpips.load``: a saved model's tables, and its answers if ``mpips train`` made it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.linalg import norm
from numpy.typing import NDArray

from mpips import training
from mpips._answers import dicts
from mpips._checkpoint import SavedModel, SavedTable, open_model
from mpips._checks import whole
from mpips._models.kinds import KINDS, kind_of
from mpips.data import Columns
from mpips.data.columns.dict_values import is_list
from mpips.data.tables.arrow import pa
from mpips.errors import InputError
from mpips.training import Predicted, Source, Stored, Supervised
from mpips.training import _reports as reports
from mpips.training._inputs import as_trained, watching_drift
from mpips.training._model import FEATURES
from mpips.training._record import Record, record_in
from mpips.training._stored import open_kept, refuse_other_program

_PASSES_IN_A_SORT = 100


class Model(SavedModel):
    """The tables and arrays of one checkpoint, by name.

    ``step`` is its clock, ``path`` its folder and ``states[i]`` worker i's ``ps.state``. A model
    that ``mpips train`` made can also predict and evaluate. Their ``data`` is paths, a pandas or
    Arrow table, a NumPy or SciPy matrix ``X``, or ``(X, y)``. They take ``separator``,
    ``header``, ``encoding`` and ``skip_bad_lines`` as ``mpips.data.read`` does.
    """

    @property
    def classes(self) -> list[Any] | None:
        """A classifier's labels. Of two, ``predict`` gives the probability of the second."""
        return self._trained.classes

    @cached_property
    def summary(self) -> dict[str, Any] | None:
        """The run's summary.json; None unless the run has finished."""
        return reports.read_summary(self.path.parent)

    def predict(
        self, data: Any, *, top: int | None = None, format: str | None = None, **reading: Any
    ) -> Any:
        """Return an array with what ``mpips predict`` prints for each row of ``data``.

        ``data`` may also be a dict, which is one row, or a list of them. A missing key or None is
        an empty cell. With ``top``, return two arrays of that many columns: each row's likeliest
        classes, and their probabilities.
        """
        top, blocks = self._checked_top(top), self._predicted(data, format, reading)
        if not (top or (blocks[0].ndim > 1 and self.classes)):
            return blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
        ranked = [likeliest(block, top or 1) for block in blocks]
        chosen, probabilities = map(np.concatenate, zip(*ranked, strict=True))
        labels = self._labels[chosen]
        return (labels, probabilities) if top else labels[:, 0]

    def evaluate(
        self, data: Any, *, format: str | None = None, group: str | None = None, **reading: Any
    ) -> dict[str, Any]:
        """Return the model's quality on labelled ``data``, as ``mpips evaluate`` prints it."""
        return self._evaluate(Source.of(data, format, **reading), group)

    def recommend(
        self,
        users: Any = None,
        top: int = 10,
        *,
        exclude: Any = (),
        history: Any = (),
        items: Any = None,
        fallback: str | None = None,
    ) -> Any:
        """Return what ``mpips recommend`` prints, as an Arrow table whose ids are text.

        ``users`` is an id, a list of them, a table, or a ``pathlib.Path``; ``items`` likewise, but
        that a string is a path.
        """
        given = {"exclude": exclude, "history": history}
        inputs = {name: Source.of(data) for name, data in given.items() if data is not None}
        items = Source.of(items) if isinstance(items, str) else items
        top = whole("top", top, least=1)
        answer = self._recommender()(users=users, top=top, items=items, fallback=fallback, **inputs)
        blocks = [block.cast(answer.schema) for block in answer.tables()]
        return pa.concat_tables(blocks or [answer.schema.empty_table()])

    def similar(self, names: Any = None, top: int = 10, *, table: str | None = None) -> Any:
        """Return what ``mpips similar`` prints, as an Arrow table.

        ``names`` is a name, a list of them, a ``pathlib.Path`` to a file of them, or None for all.
        """
        from mpips._answers.vectors import SCHEMA, neighbours

        blocks = neighbours(self._vectors(table), names, whole("top", top, least=1))
        return pa.concat_tables([SCHEMA.empty_table(), *blocks])

    def vectors(self, names: Any, table: str | None = None) -> NDArray[Any]:
        """Return a row for each of ``names``; an unknown one raises ``InputError``."""
        rows = self._vectors(table).pull(training.as_names(names))
        return rows[0] if np.isscalar(names) else rows

    def export(
        self, file: str | os.PathLike[str], *, tables: str | Sequence[str] = (), names: bool = False
    ) -> None:
        """Write what ``mpips export`` does, in the format that the suffix of ``file`` names."""
        from mpips._answers.exporting import write_export

        write_export(self, Path(file), [tables] if isinstance(tables, str) else tables, names)

    def __getstate__(self) -> dict[str, Any]:
        """Pickles name this class and hold this state, so later releases must keep both."""
        own_kind = self._kind if self._kind and self._kind.name not in KINDS else None
        return super().__getstate__() | {"summary": self.summary, "kind": own_kind}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.summary = state["summary"]
        if state["kind"]:
            self._kind = state["kind"]

    def _vectors(self, table: str | None) -> "training.Vectors":
        from mpips._answers.vectors import vectors_in

        return vectors_in(self, table)

    def _strongest(self, count: int) -> "Iterator[training.Ranking]":
        """Rank keys in the model's own way; or else by their values, or their rows' lengths."""
        if own := self._asked("strongest"):
            yield from own(count)
            return
        for name, table in self.items():
            if isinstance(table, SavedTable):
                rows, title = table.scan(), "largest values" if table.dim == 1 else "longest rows"
                if table.dim > 1:
                    rows = ((keys, norm(it.astype(float), axis=1)[:, None]) for keys, it in rows)
                yield from training.rankings(self, rows, [f"{title} in {name}"], count)

    def _recommender(self) -> Any:
        if not (recommender := getattr(self._trained, "recommender", None)):
            raise InputError(
                f"recommending needs a run of `mpips train mf`, and {self.path.parent} is one of "
                f"`mpips train {self._record.application}`"
            )
        return recommender

    @cached_property
    def _run(self) -> Record | None:
        return record_in(self.states)

    @property
    def _record(self) -> Record:
        return self._run or refuse_other_program(self.path.parent)

    @cached_property
    def _kind(self) -> type[training.Model] | None:
        """The class of a built-in model, unless ``load`` was given one. No other is looked for."""
        name = self._run.application if self._run else ""
        return kind_of(name) if name in KINDS else None

    @cached_property
    def _trained(self) -> training.Model:
        if self._kind is None:
            raise InputError(
                f"{self.path.parent} holds the model {self._record.application!r}, which is not "
                "built in; use the script that trained it, or mpips.load(dir, model=ItsClass)"
            )
        stored = Stored(self.states, self._kind, self.path.parent, self)
        return self._kind.variant(stored.settings).opened(stored)

    def _input_files(self) -> list[str]:
        return [*super()._input_files(), *(self._run.files if self._run else ())]

    def _asked(self, name: str) -> Any:
        """Return something that only some models have, or else None."""
        return getattr(self._trained, name, None) if self._kind else None

    @property
    def _formats(self) -> tuple[str, ...]:
        return (self._kind or self._trained).formats  # the latter says why there is no kind

    def _as_trained(self, source: Source) -> Source:
        if (formats := self._formats) == FEATURES:
            return as_trained(source, self._record)
        if source.format not in (None, *formats):
            read = " or ".join(formats)
            raise InputError(f"this model reads --format {read}, not {source.format}")
        return source

    @cached_property
    def _labels(self) -> NDArray[Any]:
        return np.asarray(self.classes)

    @cached_property
    def _dict_answers(self) -> dicts.DictAnswers | None:
        """The quick way for dicts, if the model has named columns and predicts batch by batch."""
        model, columns = self._trained, self._record.format == "table" and self._record.columns
        plain = type(model).predictions in (training.Model.predictions, Supervised.predictions)
        return dicts.DictAnswers(model, Columns.from_json(columns)) if columns and plain else None

    def _no_predictions(self) -> NDArray[Any]:
        classes = len(self.classes or ())
        return np.empty((0, classes) if classes > 2 else 0)

    def _predicted(self, data: Any, format: str | None, reading: Any) -> list[NDArray[Any]]:
        """Return one or more blocks of what the model predicts, before any class is chosen."""
        is_sequence = isinstance(data, (list, tuple))
        if not is_sequence and _is_dict(data) and (self._dict_answers or dicts).is_row(data):
            data, is_sequence = [data], True
        if is_sequence and not data:
            return [self._no_predictions()]
        # (X, y) may begin with a dict too.
        if is_sequence and _is_dict(data[0]) and (len(data) != 2 or not is_list(data[1])):
            if self._dict_answers and not (format or reading):
                return self._dict_answers.blocks(data if type(data) is list else list(data))
            data = dicts.as_table(list(data), self._formats, self._record)
        source = Source.of(data, format, **reading)
        return [values for values, _ in self._predict(source)] or [np.empty(0)]

    def _predict(
        self, source: Source, part: tuple[int, int] | None = None, keep: Sequence[str] = ()
    ) -> Iterator[Predicted]:
        rows = self._as_trained(source)
        if isinstance(rows.format, Columns):
            rows = rows.read_as(rows.format.for_prediction(keep))
        with watching_drift(rows, self._trained) as watched:  # the first share speaks for all
            yield from self._trained.predictions(rows if part and part[0] else watched, part)

    def _evaluate(self, source: Source, group: str | None = None) -> dict[str, Any]:
        model = self._trained
        if group:
            if not hasattr(model.settings, "group"):
                raise InputError(f"the model in {self.path.parent} has no scores by --group")
            model = copy(model)
            model.settings = training.Settings(**vars(model.settings) | {"group": group})
        with watching_drift(self._as_trained(source), self._trained) as watched:
            return reports.reported(reports.plain(model.evaluate(watched)))

    def _checked_top(self, top: int | None) -> int | None:
        if top is not None and self.classes is None:
            raise InputError(f"--top lists classes, and the model in {self.path.parent} has none")
        return None if top is None else whole("top", top, least=1)


def likeliest(probabilities: NDArray[Any], top: int) -> tuple[NDArray[np.intp], NDArray[Any]]:
    """Return the numbers of each row's ``top`` likeliest classes, and their probabilities.

    One probability a row is that of the second of two classes. Of equals, the first class wins.
    """
    if probabilities.ndim == 1:
        probabilities = np.column_stack([1 - probabilities, probabilities])
    rows, classes = probabilities.shape
    if top > _PASSES_IN_A_SORT:
        chosen = np.argsort(-probabilities, axis=1, kind="stable")[:, :top]
    else:
        chosen, rest = np.empty((rows, min(top, classes)), np.intp), probabilities.copy()
        for places in chosen.T:
            places[:] = rest.argmax(axis=1)
            rest[np.arange(rows), places] = -1
    return chosen, np.take_along_axis(probabilities, chosen, axis=1)


def _is_dict(data: Any) -> bool:
    """One of SciPy's sparse matrices is a dict too."""
    return type(data) is dict or (isinstance(data, Mapping) and not hasattr(data, "tocsr"))


def load(
    dir: str | os.PathLike[str],
    tag: str | None = None,
    *,
    model: type[training.Model] | None = None,
    in_memory: bool = False,
) -> Model:
    """Open the model in ``dir``, or its checkpoint with ``tag``. Needs no MPI; reads no rows.

    The model is the newest checkpoint, or the best epoch of a run that ``mpips train`` validated.
    ``dir`` may also be one ``step-*`` folder. A damaged checkpoint raises ``CheckpointError``, at
    once or when the damaged part is read. A ``model`` of your own answers only if its class is
    given here, since opening a run executes no code that the run names.

    With ``in_memory`` it is read whole, as a copy or a pickle is, and needs the folder no more.
    """
    opened = open_kept(Model, dir) if tag is None else open_model(Model, dir, tag)
    if model is not None:
        opened._kind = kind_of(model)
        _ = opened._trained  # refuses the run of another model
    return copy(opened) if in_memory else opened
