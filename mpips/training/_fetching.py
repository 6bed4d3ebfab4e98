"""Hides the network's delay, by asking for the next batch's rows while this one is computed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, TypeVar

import mpips

if TYPE_CHECKING:
    from mpips.data import Batch
    from mpips.training._application import Application

Fetched = TypeVar("Fetched")


def may_look_ahead(app: Application) -> bool:
    """Return whether the job runs under asp, and its requests so far have crossed a network."""
    crossed = any(server["bytes_sent"] for server in app.ps.stats()["servers"])
    return crossed and isinstance(app.job.consistency, mpips.ASP | None)


def with_rows(
    app: Application, epoch: int, fetch: Callable[[Batch], Fetched], bears_delay: bool
) -> Iterator[tuple[Batch, Fetched]]:
    """Yield each batch of the epoch with the result of ``fetch``, which starts its pulls.

    ``fetch`` must write nothing, since a checkpoint may come between it and its batch's step.
    Rows fetched early miss the worker's own last step. Only asp, the default here, allows that,
    only a model that ``bears_delay`` does so, and it pays only if a server is on another node.
    """
    ps, dataset = app.ps, app.dataset
    looks_ahead = False
    started: list[Fetched] = []
    for step, batch in enumerate(dataset.epoch(epoch)):
        with ps.grouped():
            if not started:
                started.append(fetch(batch))
            if step == 1:
                looks_ahead = bears_delay and may_look_ahead(app)
            if looks_ahead and (upcoming := dataset.peek()) is not None:
                started.append(fetch(upcoming))
        yield batch, started.pop(0)
