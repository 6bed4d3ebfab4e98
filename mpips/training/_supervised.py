"""What models share that predict a class or an amount from a row's features."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from mpips.errors import InputError
from mpips.training import values
from mpips.training._model import CONSTANT, Metrics, Model, Predicted
from mpips.training._option import Option, Role, Settings

if TYPE_CHECKING:
    from mpips import Worker
    from mpips.data import Batch
    from mpips.training._losses import Doubles, Floats, Loss
    from mpips.training._run import Run
    from mpips.training._source import Source
    from mpips.training._stored import Stored

_CLASSES, _AMOUNTS = ("logistic", "softmax"), ("squared", "poisson")
_ROWS_AT_ONCE, _MARGINS_AT_ONCE = 2048, 1 << 15  # the weights of many classes must stay small


class Supervised(Model):
    """A model that gives ``margins``, and trains by its ``loss``. It gets predictions and scores.

    A subclass extends ``options``, and calls ``super()`` in ``setup``, ``open`` and ``state_dict``.
    """

    options: ClassVar[tuple[Option, ...]] = (
        Option(
            "loss",
            values.choice(*_CLASSES, *_AMOUNTS),
            "logistic for two classes, softmax for more, squared for amounts, poisson for counts.  "
            "[default: logistic, or softmax if the labels are more than two words]",
        ),
        Option(
            "positive",
            values.from_text("LABEL", str),
            "Of two labels, the one whose probability is predicted.  [default: the last in order]",
        ),
        Option(
            "negative_rate",
            values.number(lambda share: 0 < share <= 1, "above 0 and up to 1, such as 0.1"),
            "DATA has only this share of the negative rows; probabilities are corrected for that.",
            1,
            Role.TUNES,
        ),
        Option(
            "group",
            values.COLUMN,
            "Also score how the rows with one value of this column are ranked, such as a user's.",
            role=Role.STEERS,
        ),
    )

    loss: Loss

    def margins(self, batch: Batch) -> Doubles:
        """Return a float64 row of ``loss.outputs`` margins for each row of ``batch``."""
        raise NotImplementedError

    @property
    def training_offset(self) -> float:
        """What to add to margins while training, since positives are more common there."""
        return -math.log(self.settings.negative_rate)

    @property
    def reader_options(self) -> dict[str, Any]:
        """Further arguments of ``mpips.data.read``, for the rows that it predicts and scores."""
        return {}

    @classmethod
    def label_kind(cls, settings: Settings) -> str | None:
        return settings.loss and ("classes" if settings.loss in _CLASSES else "numbers")

    def setup(self, run: Run) -> None:
        from mpips.training._classes import loss_of
        from mpips.training._losses import listed

        self._use(loss := loss_of(run))
        run.choose(loss=loss.name)
        if self.training_offset and loss.name != "logistic":
            raise InputError(f"--negative-rate is for two classes, not {loss.name}; leave it out")
        for source in filter(None, (run.test, run.valid, self.settings.group and run.data)):
            for batch in self._grouped(source).read():  # a wrong file should not cost an epoch
                loss.targets(batch.labels, source, held_out=True)
                break
        if loss.classes and loss.outputs == 1:
            run.log.info("label %r is negative and %r positive", *loss.classes)
        elif loss.classes:
            run.log.info("softmax over %d classes: %s", loss.outputs, listed(loss.classes))

    def open(self, stored: Stored) -> None:
        from mpips.training._losses import Loss

        self._use(Loss.saved_as(stored.state))

    def errors(self, batch: Batch, margins: Doubles) -> tuple[Any, float, Floats]:
        """Return the targets of training rows, their summed loss, and its slopes by the margins."""
        if offset := self.training_offset:
            margins = margins + offset
        targets = self.loss.targets(batch.labels, self.run.data)
        losses, slopes = self.loss.losses_and_slopes(margins, targets)
        if batch.weights is not None:
            slopes *= batch.weights[:, None]
            losses *= batch.weights
        return targets, float(losses.sum()), slopes

    def loss_metrics(self, summed_loss: float, label_sums: Doubles) -> Metrics:
        """Return an epoch's mean loss, beside that of a constant. See ``Loss.label_sums``."""
        if not label_sums[0]:
            raise InputError(f"all rows of {self.run.data} have a weight of 0")
        return {"loss": summed_loss / label_sums[0], CONSTANT: self.loss.constant_loss(label_sums)}

    def state_dict(self) -> dict[str, Any]:
        return self.loss.state_dict()

    def predict(self, batch: Batch) -> Doubles:
        return self.loss.predictions(self.margins(batch))

    def predictions(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        return (Predicted(self.predict(batch), batch.kept) for batch in self._read(source, part))

    def evaluate(self, source: Source, ps: Worker | None = None) -> Metrics:
        from mpips.training._scores import scores_of

        # Rows that are set aside have been sampled with the rest. Other data is as it comes.
        is_sampled = source.subset or (ps and source is self.run.data)
        rate = self.settings.negative_rate if is_sampled else 1
        scored = ((batch, self.margins(batch)) for batch in self.batches_to_score(source, ps))
        return scores_of(self.loss, scored, source, rate, bool(self.settings.group), ps)

    def batches_to_score(self, source: Source, ps: Worker | None = None) -> Iterator[Batch]:
        """Yield what ``evaluate`` reads. Validation rows are parsed only once for both."""
        return self._read(self._grouped(source), (ps.rank, ps.size) if ps else None)

    def _grouped(self, source: Source) -> Source:
        """Return ``source`` with the column of --group kept, if that is given."""
        if not (group := self.settings.group):
            return source
        if not self.settings.label or self.loss.outputs > 1:
            raise InputError(
                "--group ranks the rows of a table with named columns by one number each, "
                "which needs --label and a loss other than softmax; leave it out"
            )
        return source.read_as(replace(source.format, keep=[group]))

    def _use(self, loss: Loss) -> None:
        self.loss, self.criterion, self.classes = loss, loss.criterion, loss.classes

    def _read(self, source: Source, part: tuple[int, int] | None) -> Iterator[Batch]:
        rows = min(_ROWS_AT_ONCE, max(_MARGINS_AT_ONCE // self.loss.outputs, 16))
        return source.read(rows, part, **self.reader_options)
