"""The losses: how labels become targets, what an error costs, and what margins predict."""

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models.softmax import softmax_loss
from mpips._kernels.models.sparse_model import logistic_loss
from mpips.errors import InputError

Doubles = NDArray[np.float64]
Floats = NDArray[np.float32]

_ROUNDING = 1e-12  # of a sum: a smaller remainder comes from summing alone
_LARGEST_LOG_COUNT = 80  # so that a slope fits in float32


class Loss:
    """Squared loss, from which the others differ. Margins have a column for each of ``outputs``."""

    name: ClassVar[str] = "squared"
    """The value of ``--loss``."""
    criterion: ClassVar[str] = "rmse"
    """The score that measures it."""
    outputs = 1
    classes: list[Any] | None = None
    """A classifier's labels as the input writes them; of two, the positive one is last."""

    def targets(self, labels: Floats, source: object, held_out: bool = False) -> NDArray[Any]:
        """Return what a batch's ``labels`` stand for. An error names their ``source``."""
        return labels

    def losses_and_slopes(self, margins: Doubles, targets: NDArray[Any]) -> tuple[Doubles, Floats]:
        """Return each row's loss, and its derivatives by the margins."""
        errors = margins - targets[:, None]
        with np.errstate(over="ignore"):  # the solver reports a run that diverges
            return np.square(errors[:, 0]) / 2, errors.astype(np.float32)

    def predictions(self, margins: Doubles) -> Doubles:
        return margins[:, 0]

    def margin_of(self, prediction: float) -> float:
        """Return the one margin that gives ``prediction``; NaN if there is none."""
        return prediction

    def label_sums(self, targets: NDArray[Any], weights: Floats | None) -> Doubles:
        """Return sums over rows, for the next two methods. The first is the rows' total weight."""
        values = targets.astype(np.float64)
        return np.array([total(it, weights) for it in (values**0, self._convex(values), values)])

    def mean_label(self, sums: Doubles) -> float:
        """Return the mean that predictions should have."""
        return float(sums[-1] / sums[0])

    def constant_loss(self, sums: Doubles) -> float:
        """Return the mean loss of the best constant prediction; 0 if all labels are equal."""
        _, mean_convex, mean = sums / sums[0]
        loss = float(mean_convex - self._convex(mean))
        return loss if loss > _ROUNDING * abs(mean_convex) else 0

    def _convex(self, labels: Doubles) -> Doubles:
        """The function that the loss is the Bregman divergence of."""
        return labels**2 / 2

    def score(self, mean_loss: float) -> float:
        """Return a mean loss as the ``criterion``."""
        return math.sqrt(2 * mean_loss)

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.name, "classes": None}

    @staticmethod
    def saved_as(state: dict[str, Any]) -> "Loss":
        """Return the loss whose ``state_dict()`` is in ``state``."""
        if state["classes"] is None:
            return AMOUNTS[state["loss"]]()
        kind = Softmax if state["loss"] == Softmax.name else Logistic
        return kind(state["classes"], state.get("words"))


class Poisson(Loss):
    """Counts, whose mean is the exponential of the margin. A row's loss is half its deviance."""

    name, criterion = "poisson", "deviance"

    def targets(self, labels: Floats, source: object, held_out: bool = False) -> Floats:
        if (least := labels.min(initial=0)) < 0:
            raise InputError(
                f"{source} has the label {as_number(least)}, and --loss poisson is for counts, "
                "which are not negative; use --loss squared"
            )
        return labels

    def losses_and_slopes(self, margins: Doubles, targets: Floats) -> tuple[Doubles, Floats]:
        errors = self.predictions(margins) - targets
        losses = errors + self._convex(targets) - targets * margins[:, 0]
        return losses, errors.astype(np.float32)[:, None]

    def predictions(self, margins: Doubles) -> Doubles:
        return np.exp(np.minimum(margins[:, 0], _LARGEST_LOG_COUNT))

    def margin_of(self, prediction: float) -> float:
        return math.log(prediction) if prediction > 0 else math.nan

    def _convex(self, labels: NDArray[Any]) -> Doubles:
        return labels * np.log(np.where(labels > 0, labels, 1), dtype=np.float64)

    def score(self, mean_loss: float) -> float:
        return 2 * mean_loss


class Classifier(Loss):
    """``labels`` are the classes as batches hold them: numbers, or else positions in ``words``."""

    criterion = "logloss"
    classes: list[Any]

    def __init__(self, labels: list[float], words: list[str] | None) -> None:
        self.labels, self.words = labels, words
        self.classes = [words[int(label)] if words else as_number(label) for label in labels]

    def constant_loss(self, sums: Doubles) -> float:
        shares = sums[1:][sums[1:] > _ROUNDING * sums[0]] / sums[0]
        return float(shares @ np.log(1 / shares)) if len(shares) > 1 else 0

    def score(self, mean_loss: float) -> float:
        return mean_loss

    def state_dict(self) -> dict[str, Any]:
        return {"loss": self.name, "classes": self.labels, "words": self.words}

    def _unknown(self, label: float, source: object, advice: str) -> InputError:
        return InputError(
            f"{source} has the label {as_number(label)}, but the classes in training are "
            f"{listed(self.classes)}; relabel it, or {advice}"
        )


class Logistic(Classifier):
    """Two classes, whose targets are -1 and +1."""

    name = "logistic"

    def targets(self, labels: Floats, source: object, held_out: bool = False) -> Floats:
        negative, positive = self.labels
        is_negative = labels == negative
        if held_out and positive == 1 and negative in (0, -1):
            is_negative = (labels == 0) | (labels == -1)
        targets = np.subtract(labels == positive, is_negative, dtype=np.float32)
        if np.count_nonzero(targets) < len(targets):
            advice = "train with --loss softmax for classes or --loss squared for numbers"
            raise self._unknown(labels[targets == 0][0], source, advice)
        return targets

    def losses_and_slopes(self, margins: Doubles, targets: Floats) -> tuple[Doubles, Floats]:
        return logistic_loss(margins, targets)

    def predictions(self, margins: Doubles) -> Doubles:
        return np.exp(-np.logaddexp(0, -margins[:, 0]))

    def margin_of(self, prediction: float) -> float:
        return math.log(prediction / (1 - prediction)) if 0 < prediction < 1 else math.nan

    def label_sums(self, targets: Floats, weights: Floats | None) -> Doubles:
        rows: float = len(targets)
        positives: float = int(np.count_nonzero(targets > 0))
        if weights is not None:
            rows, positives = total(weights, None), total(targets > 0, weights)
        return np.array([rows, rows - positives, positives], np.float64)


class Softmax(Classifier):
    """A margin for each class. The ``labels`` ascend, and a target is a position in them."""

    name = "softmax"

    def __init__(self, labels: list[float], words: list[str] | None) -> None:
        super().__init__(labels, words)
        self.outputs, self._sorted = len(labels), np.array(labels, np.float32)

    def targets(self, labels: Floats, source: object, held_out: bool = False) -> NDArray[np.intp]:
        positions = self._sorted.searchsorted(labels)
        unknown = self._sorted.take(positions, mode="clip") != labels
        if unknown.any():
            raise self._unknown(labels[unknown][0], source, "leave those rows out")
        return positions

    def losses_and_slopes(self, margins: Doubles, targets: NDArray[Any]) -> tuple[Doubles, Floats]:
        margins = np.ascontiguousarray(margins, np.float64)
        return softmax_loss(margins, np.ascontiguousarray(targets, np.intp))

    def predictions(self, margins: Doubles) -> Doubles:
        powers = np.subtract(margins, margins.max(axis=1, keepdims=True), dtype=np.float64)
        np.exp(powers, out=powers)
        powers *= 1 / powers.sum(axis=1, keepdims=True)
        return powers

    def margin_of(self, prediction: float) -> float:
        return math.nan

    def label_sums(self, targets: NDArray[Any], weights: Floats | None) -> Doubles:
        counts = np.bincount(targets, weights, self.outputs)
        return np.append(float(counts.sum()), counts)


AMOUNTS: dict[str | None, type[Loss]] = {"squared": Loss, "poisson": Poisson}
"""The losses whose labels are not classes."""


def total(values: NDArray[Any], weights: Floats | None) -> float:
    """Return the sum of a number for each row, in which a row counts by its weight."""
    return float((values if weights is None else values * weights).sum(dtype=np.float64))


def as_number(label: float) -> int | float:
    """Return a label as it was written, before it became a float32."""
    return int(label) if label == int(label) else float(str(np.float32(label)))


def listed(classes: list[Any]) -> str:
    """Return the first few of ``classes``, for a message."""
    if len(classes) == 2:
        return f"{classes[0]!r} and {classes[1]!r}"
    return ", ".join(map(repr, classes[:5])) + ", ..." * (len(classes) > 5)
