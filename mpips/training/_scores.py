"""The quality of a model's margins on labelled rows."""

from typing import Any

import numpy as np

import mpips
from mpips import metrics
from mpips.data import Batch
from mpips.errors import InputError
from mpips.training._losses import Doubles, Logistic, Loss, Softmax, total
from mpips.training._model import CONSTANT, Metrics
from mpips.training._source import Source


class Scores:
    """Gathers the scores of the rows of ``source``, in which a row counts by its weight."""

    def __init__(self, loss: Loss, source: Source) -> None:
        self._loss, self._source = loss, source
        nothing = np.empty(0, np.float32)
        self._label_sums = loss.label_sums(loss.targets(nothing, source), None)
        self._summed_loss = self._right = 0.0
        self._ranked: list[tuple[Any, ...]] = [(np.empty(0, bool), np.empty(0), nothing)]

    def add(self, batch: Batch, margins: Doubles) -> None:
        loss = self._loss
        weights = np.ones(len(batch), np.float32) if batch.weights is None else batch.weights
        targets = loss.targets(batch.labels, self._source, held_out=True)
        self._label_sums += loss.label_sums(targets, weights)
        self._summed_loss += total(loss.losses_and_slopes(margins, targets)[0], weights)
        if isinstance(loss, Softmax):
            self._right += total(margins.argmax(axis=1) == targets, weights)
        if isinstance(loss, Logistic):
            self._right += total((margins[:, 0] > 0) == (targets > 0), weights)
            self._ranked.append((targets > 0, margins[:, 0], weights))

    def result(self, ps: "mpips.Worker | None" = None) -> Metrics:
        """Return the scores; given ``ps``, those of the rows of all workers. Collective."""
        loss, sums = self._loss, np.array([self._summed_loss, self._right, *self._label_sums])
        sums = ps.allreduce(sums) if ps else sums
        if not sums[2]:
            raise InputError(
                f"there are no rows to score in {self._source}, or all have a weight of 0"
            )
        mean_loss, accuracy = sums[:2] / sums[2]
        scores = {loss.criterion: loss.score(mean_loss)}
        if isinstance(loss, Logistic):
            positive, margins, weights = map(np.concatenate, zip(*self._ranked, strict=True))
            scores["auc"] = metrics.auc(positive, margins, weights=weights, ps=ps)
        if loss.classes:
            scores["accuracy"] = accuracy
        return {**scores, CONSTANT: loss.score(loss.constant_loss(sums[2:]))}
