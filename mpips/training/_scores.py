"""The quality of a model's margins on labelled rows."""

import math
from typing import Any

import numpy as np

import mpips
from mpips import metrics
from mpips.data import Batch, read_ids
from mpips.errors import InputError
from mpips.training._groups import group_scores
from mpips.training._losses import Doubles, Logistic, Loss, Poisson, Softmax, total
from mpips.training._model import CONSTANT, Metrics
from mpips.training._source import Source


class Scores:
    """Gathers the scores of the rows of ``source``, in which a row counts by its weight.

    Only this ``negative_rate`` of the negatives are among them. If ``is_grouped``, a batch has kept
    the column that names each row's group.
    """

    def __init__(
        self, loss: Loss, source: Source, negative_rate: float = 1, is_grouped: bool = False
    ) -> None:
        self._loss, self._source, self._negative_rate = loss, source, negative_rate
        nothing = np.empty(0, np.float32)
        self._label_sums = loss.label_sums(loss.targets(nothing, source), None)
        self._summed_loss = self._right = self._predicted = 0.0
        self._ranked: list[tuple[Any, ...]] = [(nothing, np.empty(0), nothing)]
        self._groups = [(np.empty(0, np.uint64), np.empty(0, bool))] if is_grouped else None

    def add(self, batch: Batch, margins: Doubles) -> None:
        loss = self._loss
        weights = np.ones(len(batch), np.float32) if batch.weights is None else batch.weights
        targets = loss.targets(batch.labels, self._source, held_out=True)
        if self._negative_rate < 1:
            weights = np.where(targets > 0, weights, weights / np.float32(self._negative_rate))
        self._label_sums += loss.label_sums(targets, weights)
        self._summed_loss += total(loss.losses_and_slopes(margins, targets)[0], weights)
        if isinstance(loss, Softmax):
            self._right += total(margins.argmax(axis=1) == targets, weights)
        if isinstance(loss, Logistic):
            self._right += total((margins[:, 0] > 0) == (targets > 0), weights)
        if isinstance(loss, Logistic | Poisson):
            self._predicted += total(loss.predictions(margins), weights)
        if isinstance(loss, Logistic) or self._groups:
            self._ranked.append((np.maximum(targets, 0), margins[:, 0], weights))
        if self._groups:
            ids = read_ids(batch.kept.column(0))
            if ids.rounded.any():
                raise InputError(
                    f"the ids of --group in {self._source} are floats too large to be told apart; "
                    "store them as text or as whole numbers"
                )
            self._groups.append((ids.keys, ids.missing))

    def result(self, ps: "mpips.Worker | None" = None) -> Metrics:
        """Return the scores; given ``ps``, those of the rows of all workers. Collective."""
        sums = np.array([self._summed_loss, self._right, self._predicted, *self._label_sums])
        loss, (means, label_sums) = self._loss, np.split(ps.allreduce(sums) if ps else sums, [3])
        if not label_sums[0]:
            raise InputError(
                f"there are no rows to score in {self._source}, or all have a weight of 0"
            )
        mean_loss, accuracy, predicted = means / label_sums[0]
        gains, margins, weights = map(np.concatenate, zip(*self._ranked, strict=True))
        scores = {loss.criterion: loss.score(mean_loss)}
        if isinstance(loss, Logistic):
            scores["auc"] = metrics.auc(gains, margins, weights=weights, ps=ps)
        if loss.classes:
            scores["accuracy"] = accuracy
        if isinstance(loss, Logistic | Poisson):
            scores["calibration"] = predicted / (loss.mean_label(label_sums) or math.nan)
        if self._groups:
            groups, missing = map(np.concatenate, zip(*self._groups, strict=True))
            counted = ~missing & (weights > 0)
            gains, weights = (each[counted].astype(np.float64) for each in (gains, weights))
            scores |= group_scores(groups[counted], gains, margins[counted], weights, ps)
            if not loss.classes:
                del scores["group_auc"]
        return {**scores, CONSTANT: loss.score(loss.constant_loss(label_sums))}
