"""``mpips.train`` as scikit-learn's estimators, for pipelines and searches.

::

    scores = cross_val_score(mpips.sklearn.Classifier("fm", rank=16), frame, labels)
"""

import threading
from collections.abc import Mapping
from copy import copy
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_array, column_or_1d
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "mpips.sklearn needs scikit-learn 1.6 or later: pip install 'mpips[sklearn]'"
    ) from error

from mpips._models.kinds import kind_of
from mpips._train import train_in_memory
from mpips.data.tables.inputs import MemoryTable, as_input
from mpips.errors import InputError
from mpips.training import Supervised

__all__ = ["Classifier", "Regressor"]

_NO_OPTIONS = {
    "data": "give X to fit",
    "label": "give y to fit",
    "weight": "give sample_weight to fit",
    "positive": "predict_proba has a column for each of classes_",
    "random_state": "give seed",
    "out": "each fit starts anew; pickle the estimator, or use mpips.train",
}
_ONE_JOB = threading.Lock()  # a process runs one at a time


class _Estimator(BaseEstimator):
    _losses: tuple[str, ...]

    def __init__(self, kind: Any = "linear", **options: Any) -> None:
        self.kind = kind
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"kind": self.kind, **self._options}

    def set_params(self, **params: Any) -> Self:
        """Any option may be set, given before or not. ``fit`` checks them."""
        self.kind = params.pop("kind", self.kind)
        self._options = self._options | params
        return self

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_options", ()):
            return self._options[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self).get("_options", ()):
            self.set_params(**{name: value})
        else:
            super().__setattr__(name, value)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on a data frame, whose columns are read as a table's, or on a matrix of numbers."""
        self.__dict__.pop("model_", None)  # should this fit fail, it would not suit the new classes
        options = self._checked_options()
        if _are_dicts(X):
            raise InputError("fit takes no dicts; give pandas.DataFrame(X)")
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        features = self._features(X, is_training=True)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_consistent_length(X, y)
        weights = None if sample_weight is None else _weights(sample_weight, len(y))
        options["loss"] = self._learn_labels(y, options.get("loss"))
        for name in "valid", "test":
            if (held_out := options.get(name)) is not None:
                if not (isinstance(held_out, tuple | list) and len(held_out) == 2):
                    raise InputError(f"give {name}=(X, y), since the estimator numbers the classes")
                check_consistent_length(*held_out)
                options[name] = _labelled(self._features(held_out[0]), self._targets(held_out[1]))
        data = _labelled(features, self._targets(y), weights)
        if not data.is_matrix:
            options["weight"] = data.weight
        with _ONE_JOB:
            self.model_ = train_in_memory(self.kind, data, {"quiet": True} | options)
        return self

    def _checked_options(self) -> dict[str, Any]:
        options = {name: it for name, it in self._options.items() if it is not None}
        for name in options.keys() & _NO_OPTIONS:
            raise InputError(f"an estimator has no option {name!r}; {_NO_OPTIONS[name]}")
        if not issubclass(kind_of(self.kind), Supervised):
            raise InputError(f"{self.kind!r} predicts no label from features; use mpips.train")
        if options.get("loss", self._losses[0]) not in self._losses:
            losses = " or ".join(self._losses)
            raise InputError(
                f"the loss of a {type(self).__name__} is {losses}, not {options['loss']!r}"
            )
        return options

    def _learn_labels(self, y: NDArray[Any], loss: str | None) -> str:
        """Note what ``_targets`` needs, and return the loss."""
        return loss or self._losses[0]

    def _targets(self, y: Any) -> NDArray[Any]:
        return column_or_1d(check_array(y, ensure_2d=False, dtype=np.float64, input_name="y"))

    def _features(self, X: Any, is_training: bool = False) -> MemoryTable:
        """Return a table or a matrix, whichever it was trained on. Columns go by their place."""
        is_frame = hasattr(X, "columns") and hasattr(X, "shape")
        is_table = _is_table(X, is_frame) if is_training else self._names is not None
        if not is_table:
            reals = [np.float64, np.float32]
            X = validate_data(
                self,
                X,
                reset=is_training,
                accept_sparse="csr",
                dtype=reals,
                ensure_all_finite="allow-nan",
            )
            self._names: list[str] | None = None
            return _table(X)
        if is_frame:
            validate_data(self, X, reset=is_training, skip_check_array=True)
            # A named index would count as a column.
            table = _table(X.reset_index(drop=True) if hasattr(X, "reset_index") else X).table
        else:
            X = X.toarray() if hasattr(X, "toarray") else np.asarray(X, object)
            X = validate_data(self, X, reset=is_training, dtype=None, ensure_all_finite=False)
            table = _table({f"x{place}": column for place, column in enumerate(X.T)}).table
        if is_training:
            self._names = table.column_names
        return MemoryTable(table.rename_columns(self._names), "X")

    def _predicted(self, X: Any) -> NDArray[np.float64]:
        check_is_fitted(self, "model_")
        return np.concatenate(
            self.model_._predicted(X if _are_dicts(X) else self._features(X), None, {})
        )


class Classifier(ClassifierMixin, _Estimator):
    """Trains ``kind``, such as "linear", "fm" or "deep", with the options of ``mpips.train``.

    After ``fit`` it has ``classes_``, and ``model_``, whose own classes are places among those.
    """

    _losses = "logistic", "softmax"

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Return a probability for each row and each of ``classes_``."""
        found = self._predicted(X)
        return found if found.ndim > 1 else np.column_stack([1 - found, found])

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def _learn_labels(self, y: NDArray[Any], loss: str | None) -> str:
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InputError(
                f"y has one class, {self.classes_.item()!r}, and a classifier needs two"
            )
        return loss or self._losses[len(self.classes_) > 2]

    def _targets(self, y: Any) -> NDArray[Any]:
        y = column_or_1d(y)
        if len(unknown := np.setdiff1d(y, self.classes_)):
            raise InputError(f"the held-out label {unknown[0]!r} is none of those in training")
        return self.classes_.searchsorted(y)


class Regressor(RegressorMixin, _Estimator):
    """As ``Classifier``, for amounts; or with ``loss="poisson"``, for counts."""

    _losses = "squared", "poisson"

    def predict(self, X: Any) -> NDArray[np.float64]:
        """Return a number for each row."""
        return self._predicted(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self._options.get("loss") == "poisson"
        return tags


def _table(data: Any) -> MemoryTable:
    table = as_input(data)
    assert isinstance(table, MemoryTable)
    return table


def _are_dicts(X: Any) -> bool:
    first = X[0] if isinstance(X, list | tuple) and X else X
    return isinstance(first, Mapping) and not hasattr(first, "tocsr")


def _is_table(X: Any, is_frame: bool) -> bool:
    """Numbers in columns without names are a matrix, whatever holds them."""
    if is_frame:
        is_named = any(isinstance(name, str) for name in X.columns)
        return is_named or any(dtype.kind not in "biuf" for dtype in X.dtypes)
    cells = np.asarray(() if hasattr(X, "tocsr") else X)
    is_text = np.frompyfunc(lambda cell: isinstance(cell, str), 1, 1)
    return cells.dtype.kind in "SU" or (cells.dtype == object and bool(np.any(is_text(cells))))


def _weights(given: Any, rows: int) -> NDArray[np.float64]:
    given = np.full(rows, given) if np.isscalar(given) else given
    weights = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise InputError(f"X has {rows} rows and sample_weight has the shape {weights.shape}")
    if weights.min() < 0 or not weights.any():
        raise InputError("sample_weight must not be negative, and all weights cannot be zero")
    return weights


def _labelled(features: MemoryTable, labels: Any, weights: Any = None) -> MemoryTable:
    """The two added columns have names that no column of X is likely to have."""
    data = copy(features)
    data.label, data.weight = "(y)", None if weights is None else "(sample_weight)"
    for name, values in (data.label, labels), (data.weight, weights):
        if name:
            data.table = data.table.append_column(name, [values])
    return data
