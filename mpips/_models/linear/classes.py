"""Finds the classes in the training data, and the loss that goes with them."""

from __future__ import annotations

import math
from difflib import get_close_matches
from typing import TYPE_CHECKING

import numpy as np

from mpips._models.linear.losses import Logistic, Loss, Softmax, Squared, as_number, listed
from mpips.errors import InputError

if TYPE_CHECKING:
    import mpips
    from mpips._models.linear.model import LinearSettings
    from mpips.training._job import Job, Source

MOST_CLASSES = 10_000
_LARGEST_EXACT_LABEL = 2**24  # labels are read as float32


def _word_labels(source: Source) -> list[str] | None:
    return list(getattr(source.format, "classes", None) or ()) or None


def check_same_kind_of_labels(job: Job, old_words: list[str] | None) -> None:
    """Refuse to continue words with numbers, or the reverse: batches hold words as numbers too."""
    words = _word_labels(job.data)
    if words and not old_words:
        raise InputError(
            f"the labels of {job.data} are words, such as {listed(words)}, and those of "
            f"{job.continue_from} were numbers; give them the numbers that it had"
        )
    if old_words and not words:
        raise InputError(
            f"the labels of {job.data} are numbers, and those of {job.continue_from} were words, "
            f"such as {listed(old_words)}; give the new rows as a matrix with those words"
        )


def loss_for(ps: mpips.Worker, source: Source, settings: LinearSettings) -> Loss:
    """Return the loss that ``settings`` ask for, or that word labels call for. Collective."""
    words = _word_labels(source)
    name = settings.loss
    if words and name == Squared.name:
        raise InputError(
            f"the labels of {source} are words, such as {listed(words)}, and --loss squared needs "
            "numbers; leave --loss out to predict the class"
        )
    if name == Squared.name:
        return Squared()
    if words and len(words) > 2 and not settings.loss_is_given:
        name = Softmax.name

    if words:
        labels = [float(position) for position in range(len(words))]
    else:
        labels = _all_labels(ps, source) if name == Softmax.name else _first_two_labels(source)
    loss = Softmax(labels, words) if name == Softmax.name else Logistic(labels, words)
    _check_classes(loss, source, settings)
    if settings.positive is not None and _position_of(settings.positive, loss, source) == 0:
        return Logistic(labels[::-1], words)
    return loss


def _first_two_labels(source: Source) -> list[float]:
    """Read ``source`` until both classes have shown, and return the labels so far, in order."""
    seen: set[float] = set()
    for batch in source.read():
        seen.update(batch.labels.tolist())
        if len(seen) > 1:
            break
    if len(seen) < 2 and seen <= {-1, 0, 1}:
        return [min(seen | {0}), 1]
    return sorted(seen)


def _all_labels(ps: mpips.Worker, source: Source) -> list[float]:
    """Return the labels in order, or more than ``MOST_CLASSES`` of them. Collective."""
    seen = np.empty(0, np.float32)
    for batch in source.read(part=(ps.rank, ps.size)):
        seen = np.union1d(seen, batch.labels)
        if len(seen) > MOST_CLASSES:
            break
    return ps.comm.allreduce(seen, op=np.union1d).tolist()


def _check_classes(loss: Logistic | Softmax, source: Source, settings: LinearSettings) -> None:
    classes, count = loss.classes, len(loss.classes)
    or_numbers = "" if loss.words else "; for numeric targets give --loss squared"
    found = f"{source} has the labels {listed(classes)}"
    if not count:
        raise InputError(f"there is nothing to train on in {source}")
    if count == 1:
        raise InputError(
            f"all labels of {source} are equal: every row has {classes[0]!r}, and a classifier "
            f"needs rows of at least two classes{or_numbers}"
        )
    if isinstance(loss, Logistic):
        if count > 2:
            raise InputError(
                f"{found}, and logistic loss needs two classes such as 0/1, -1/+1 or 1/2; "
                f"for more classes give --loss softmax{or_numbers}"
            )
    elif count > MOST_CLASSES:
        raise InputError(
            f"{source} has over {MOST_CLASSES:,} different labels ({listed(classes)}), which is "
            f"the limit of --loss softmax; check that they are classes and not ids{or_numbers}"
        )
    elif not loss.words and max(map(abs, classes)) >= _LARGEST_EXACT_LABEL:
        raise InputError(
            f"{found}, and numbers from {_LARGEST_EXACT_LABEL:,} on are too large to be told "
            "apart as classes; number the classes from 0, or write them as words in a table"
        )
    elif settings.solver == "darlin":
        raise InputError(
            f"{found}, which need softmax, and darlin fits only two classes; leave out --solver"
        )
    elif settings.positive is not None:
        raise InputError(f"{found}, and --positive is for two classes; leave it out")


def _position_of(positive: str, loss: Logistic | Softmax, source: Source) -> int:
    """Return where the label that --positive names is among the classes."""
    wanted = positive.strip()
    if loss.words:
        if wanted in loss.classes:
            return loss.classes.index(wanted)
        folded = [word.casefold() for word in loss.classes]
        if folded.count(wanted.casefold()) == 1:
            return folded.index(wanted.casefold())
    else:
        try:
            number = float(np.float32(wanted))
        except ValueError:
            number = math.nan
        if math.isfinite(number) and as_number(number) in loss.classes:
            return loss.classes.index(as_number(number))
    near = get_close_matches(wanted, map(str, loss.classes), n=1)
    advice = f"did you mean {near[0]!r}?" if near else "name one of them"
    raise InputError(
        f"--positive is {positive!r}, but the labels of {source} are {listed(loss.classes)}; "
        + advice
    )
