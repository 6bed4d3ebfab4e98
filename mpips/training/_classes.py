"""Finds the classes in the training data, and the loss that goes with them."""

from contextlib import suppress
from difflib import get_close_matches
from itertools import chain
from typing import Any

import numpy as np

import mpips
from mpips.errors import InputError
from mpips.training._losses import AMOUNTS, Classifier, Logistic, Loss, Softmax, as_number, listed
from mpips.training._run import Run
from mpips.training._source import Source

MOST_CLASSES = 10_000
_LARGEST_EXACT_LABEL = 2**24  # labels are read as float32


def loss_of(run: Run) -> Loss:
    """Return the loss of a run, which must suit the run that it starts from. Collective."""
    if old := run.earlier:
        now, before = (
            f"words, such as {listed(words)}" if words else "numbers"
            for words in (_word_labels(run.data), old.state.get("words"))
        )
        if (now == "numbers") != (before == "numbers"):
            raise InputError(
                f"the labels of {run.data} are {now}, and those of {old.folder} "
                f"were {before}; give the new rows the same labels"
            )
        return Loss.saved_as(old.state)
    loss, old = loss_for(run.ps, run.data, run.given.loss, run.given.positive), run.initial
    # Two numbers may be spelled another way, as -1 and 1 for 0 and 1.
    by_name = old and (old.state.get("words") or old.state.get("loss") == Softmax.name)
    if old and by_name and Loss.saved_as(old.state).classes != loss.classes:
        raise InputError(
            f"the classes of {old.folder}, or its positive one, are not those of this run; "
            "--init-from needs the same labels and the same --positive"
        )
    return loss


def _word_labels(source: Source) -> list[str] | None:
    """Return the labels of ``source`` unless they are numbers. Batches hold their positions."""
    return list(getattr(source.format, "classes", None) or ()) or None


def loss_for(ps: "mpips.Worker", source: Source, name: str | None, positive: str | None) -> Loss:
    """Return the loss with this ``name``, or else the one that the labels call for. Collective."""
    words = _word_labels(source)
    many = name == Softmax.name or (not name and len(words or ()) > 2)
    if positive is not None and (many or name in AMOUNTS):
        raise InputError(f"--positive is for two classes, not {name or 'softmax'}; leave it out")
    if name in AMOUNTS:
        if words:
            raise InputError(
                f"the labels of {source} are words, such as {listed(words)}, and --loss {name} "
                "needs numbers; leave --loss out to predict the class"
            )
        return AMOUNTS[name]()
    if words:
        labels = [float(position) for position in range(len(words))]
    else:
        labels = _all_labels(ps, source) if many else _first_two_labels(source)
    if not labels:
        raise InputError(f"there is nothing to train on in {source}")
    loss = (Softmax if many else Logistic)(labels, words)
    if fault := _fault_of(loss):
        or_numbers = "" if words else "; for numeric targets give --loss squared"
        raise InputError(f"{source} has the labels {listed(loss.classes)}, {fault}{or_numbers}")
    if positive is not None and _position_of(positive, loss, source) == 0:
        return Logistic(labels[::-1], words)
    return loss


def _first_two_labels(source: Source) -> list[float]:
    """Read ``source`` until both classes have shown, and return the labels so far, in order."""
    seen: set[float] = set()
    for batch in chain([source.head()], source.read()):
        seen.update(batch.labels.tolist())
        if len(seen) > 1:
            return sorted(seen)
    return [min(seen | {0}), 1] if seen <= {-1, 0, 1} else sorted(seen)


def _all_labels(ps: "mpips.Worker", source: Source) -> list[float]:
    """Return the labels in order, or more than ``MOST_CLASSES`` of them. Collective."""
    seen = np.empty(0, np.float32)
    for batch in source.read(part=(ps.rank, ps.size)):
        seen = np.union1d(seen, batch.labels)
        if len(seen) > MOST_CLASSES:
            break
    return ps.comm.allreduce(seen, op=np.union1d).tolist()


def _fault_of(loss: Classifier) -> str | None:
    classes = loss.classes
    if len(classes) == 1:
        return f"so every row has {classes[0]!r}, and a classifier needs at least two classes"
    if isinstance(loss, Logistic):
        needs = "two classes such as 0/1, -1/+1 or 1/2; for more classes give --loss softmax"
        return f"and logistic loss needs {needs}" if len(classes) > 2 else None
    if len(classes) > MOST_CLASSES:
        return (
            f"over {MOST_CLASSES:,} different labels, which is the limit of --loss softmax; "
            "check that they are classes and not ids"
        )
    if not loss.words and max(map(abs, classes)) >= _LARGEST_EXACT_LABEL:
        return (
            f"and numbers from {_LARGEST_EXACT_LABEL:,} on are too large to be told apart as "
            "classes; number the classes from 0, or write them as words in a table"
        )
    return None


def _position_of(positive: str, loss: Classifier, source: Source) -> int:
    """Return where the label that --positive names is among the classes."""
    classes, folded = loss.classes, [str(label).casefold() for label in loss.classes]
    wanted: Any = positive.strip()
    if not loss.words:
        with suppress(ValueError, OverflowError):
            wanted = as_number(float(np.float32(wanted)))
    if wanted in classes:
        return classes.index(wanted)
    if folded.count(str(wanted).casefold()) == 1:
        return folded.index(str(wanted).casefold())
    near = get_close_matches(positive, map(str, classes), n=1)
    advice = f"did you mean {near[0]!r}?" if near else "name one of them"
    raise InputError(
        f"--positive is {positive!r}, but the labels of {source} are {listed(classes)}; {advice}"
    )
