"""Predictions for rows that come as dicts."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips.data import Columns
from mpips.data.columns.dict_values import is_list
from mpips.data.columns.dicts import DictEncoder
from mpips.errors import InputError
from mpips.training._model import FEATURES
from mpips.training._record import Record

_ROWS_AT_ONCE, _MARGINS_AT_ONCE = 2048, 1 << 17


class DictAnswers:
    """For a model of named columns. It keeps nothing from call to call, so threads may share it."""

    def __init__(self, model: Any, columns: Columns) -> None:
        self._model, self._encoder = model, DictEncoder(columns)
        self._step = min(_ROWS_AT_ONCE, _MARGINS_AT_ONCE // len(model.classes or [0]))
        self._scorer = hasattr(model, "dict_scorer") and model.dict_scorer(self._encoder.columns)
        self.is_row = self._encoder.is_row

    def blocks(self, rows: list[Any]) -> list[NDArray[Any]]:
        starts = range(0, len(rows), self._step)
        return [self._predict(rows[first : first + self._step], first) for first in starts]

    def _predict(self, rows: list[Any], first: int) -> NDArray[Any]:
        if self._scorer and (margins := self._encoder.margins(rows, self._scorer)) is not None:
            return self._model.loss.predictions(margins)
        return self._model.predict(self._encoder.batch(rows, first))


def is_row(given: Mapping[Any, Any]) -> bool:
    return not given or not all(map(is_list, given.values()))


def as_table(rows: list[Any], formats: tuple[str, ...], record: Record) -> Any:
    """Return rows for any other model: as columns, or as a matrix if features have numbers."""
    if not all(isinstance(row, Mapping) for row in rows):
        raise InputError("a list of dicts holds something else too; give a dict each row")
    if record.format == "criteo":
        raise InputError("a model of Criteo's format takes no dicts; train on named columns")
    if formats == FEATURES and record.format in (None, "libsvm"):
        return _NumberedRows(rows, record)
    names = dict.fromkeys(chain.from_iterable(rows))
    return {name: [row.get(name) for row in rows] for name in names}


class _NumberedRows:
    """Dicts from a feature's number to its value, which pass for a sparse matrix of SciPy's."""

    ndim = 2

    def __init__(self, rows: list[Any], record: Record) -> None:
        self.indptr = np.cumsum([0, *map(len, rows)])
        try:
            self.indices = np.array([*map(int, map(str, chain.from_iterable(rows)))], np.uint64)
            self.data = np.array([*chain.from_iterable(row.values() for row in rows)], np.float64)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(
                "the features of this model are numbered, so give dicts such as "
                f"{{3: 1.0, 17: 0.5}} ({error})"
            ) from None
        trained = record.columns and Columns.from_json(record.columns)._decided.features[0].width
        self.shape = len(rows), max(trained or 0, int(self.indices.max(initial=0)) + 1)

    def tocsr(self) -> "_NumberedRows":
        return self
