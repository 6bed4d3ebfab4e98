"""The best items for each user, from a saved model."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from mpips._models.mf.matrix import ROUND_PAIRS, Floats, Listed, PairMatrix, collect, listed
from mpips.data import read
from mpips.keys import Keys
from mpips.training import Numbering, Source, as_names

if TYPE_CHECKING:
    from mpi4py import MPI

    from mpips._models.mf.factors import Factors

log = logging.getLogger("mpips")

_BLOCK_USERS, _BLOCK_LINES = 1 << 14, 1 << 20
_NO_PAIRS = collect(())
_LOWEST_HASH = 1 << 40


class Recommender:
    """Serves ``users``: names, the path of a file of them, or None for all.

    With ``comm`` it is collective, and each rank serves a consecutive share. ``on_all`` then calls
    a function, and raises on every rank if that fails on one.
    """

    columns = ("user", "item", "score")

    def __init__(
        self,
        model: Factors,
        users: Any,
        top: int,
        exclude: Source,
        history: Source,
        comm: MPI.Intracomm | None = None,
        on_all: Callable[[Callable[[], Any]], Any] = lambda work: work(),
    ) -> None:
        self._model, self._comm, self._on_all = model, comm, on_all
        self._rank, self._size = (comm.rank, comm.size) if comm else (0, 1)
        self._user_ids, self._item_ids = model.vectors("users"), model.vectors("items")
        self._top = max(1, min(top, len(self._item_ids.table)))
        self._history = self._repeats = self._excluded = _NO_PAIRS
        keys, names = on_all(partial(self._choose_users, users, history))
        starts = len(keys) * np.arange(self._size + 1) // self._size
        own = slice(starts[self._rank], starts[self._rank + 1])
        self._users, self._names = keys[own], None if names is None else names[own]
        if exclude:
            self._excluded = self._read_excluded(exclude, keys, starts)
        self._may_show_hashes = not (model.format.exact_ids or self._user_ids.has_names)

    def tables(self) -> Iterator[Any]:
        """Yield this rank's recommendations as Arrow tables, a block of users at a time."""
        import pyarrow as pa

        model, as_arrow = self._model, self._user_ids.as_arrow
        step = max(1, min(_BLOCK_USERS, _BLOCK_LINES // self._top))
        for start in range(0, len(self._users), step):
            users = self._users[start : start + step]
            rows, excluded = self._rows_and_exclusions(users)
            best = model.candidates.top(model.queries(rows), self._top, excluded.key_lists())
            filled = np.isfinite(best.scores)
            self._warn_of_hashes(users, best.keys[filled])
            names = self._user_ids.names_of(users) if self._names is None else self._names[start:]
            columns = [
                pa.DictionaryArray.from_arrays(as_arrow(np.nonzero(filled)[0]), names[:step]),
                self._item_ids.repeated_names_of(best.keys[filled]),
                as_arrow(model.scores(rows, best.scores)[filled]),
            ]
            yield pa.Table.from_arrays(columns, self.columns)

    def _rows_and_exclusions(self, users: Keys) -> tuple[Floats, PairMatrix]:
        rows, excluded = self._user_ids.table.pull(users, default=0), self._excluded.rows(users)
        if self._history is not _NO_PAIRS and (fresh := self._history.rows(users).sizes > 0).any():
            history = self._history.rows(users[fresh]).compacted()
            rows[fresh] = self._model.fold_in(history, self._repeats.rows(users[fresh]).values)
            excluded = collect([excluded.listed(), history.listed()]).rows(users)
        return rows, excluded

    def _choose_users(self, given: Any, history: Source) -> tuple[Keys, Any]:
        """Return the keys of all users to serve, and their names unless the model has those."""
        ids = self._user_ids
        if given is None and not history:
            scanned = (keys for keys, _ in ids.table.scan())
            return np.sort(np.concatenate([np.empty(0, np.uint64), *scanned])), None
        names: Any = self._read_history(history) if history else None
        if given is not None:
            names = self._read_names(given) if isinstance(given, os.PathLike) else as_names(given)
        keys = ids.keys_of(names)
        if not (servable := self._can_serve(keys)).all():
            unknown = names.filter(ids.as_arrow(~servable))
            if given is not None:
                advice = "give one user a line, and new users' pairs in --history"
                raise ids.unknown(unknown, advice)
            error = ids.unknown(unknown, f"the model knows no item of theirs in {history}")
            if not servable.any():
                raise error
            if self._rank == 0:
                log.warning("%s, so they are left out", error)
        firsts = np.sort(np.unique(keys, return_index=True)[1])
        firsts = firsts[servable[firsts]]
        return keys[firsts], names.take(ids.as_arrow(firsts))

    def _can_serve(self, users: Keys) -> Any:
        return self._user_ids.is_stored(users) | (self._history.rows(users).sizes > 0)

    def _read_names(self, path: os.PathLike[str]) -> Any:
        import pyarrow as pa
        from pyarrow import compute

        blocks = map(as_names, read(path, format="lines", batch_size=ROUND_PAIRS))
        lines = compute.utf8_trim(pa.concat_arrays([as_names([]), *blocks]), ' \t"')
        names = lines.filter(compute.binary_length(lines).cast("bool"))
        is_header = len(names) and self._model.format.names_side(names[0].as_py(), 0)
        return (
            names[1:]
            if is_header and not self._can_serve(self._user_ids.keys_of(names[:1]))[0]
            else names
        )

    def _read_history(self, source: Source) -> Any:
        """Keep the pairs whose items are known, and return the users' names. All ranks read all."""
        import pyarrow as pa

        parts, numbering, names = [], Numbering(), [as_names([])]
        for batch in source.read_as(replace(self._model.format, keeps_users=True)).read(
            ROUND_PAIRS
        ):
            users, items, values = listed(batch)
            is_known, count = self._item_ids.is_stored(items), numbering.count
            parts.append((users[is_known], items[is_known], values[is_known]))
            numbers, firsts = np.unique(numbering.add(users), return_index=True)
            new = batch.kept["user"].take(self._user_ids.as_arrow(firsts[numbers >= count]))
            names += new.cast(pa.large_string()).chunks
        self._history = collect(parts)
        self._repeats = collect((users, items, np.ones_like(ones)) for users, items, ones in parts)
        return pa.concat_arrays(names)

    def _read_excluded(self, source: Source, users: Keys, starts: Any) -> PairMatrix:
        """Each rank reads a share, and sends the pairs to the ranks that serve their users."""
        source = source.read_as(replace(self._model.format, value=None))
        batches, places = source.read(ROUND_PAIRS, (self._rank, self._size)), Numbering()
        places.add(users)

        def rounds() -> Iterator[Listed]:
            # All ranks take each turn, so that they meet if one finds a bad line.
            while True:
                batch = self._on_all(partial(next, batches, None))
                if not (self._comm.allreduce(batch is not None) if self._comm else batch):
                    return
                first, second, values = listed(batch) if batch else _NO_PAIRS.listed()
                wanted = places.add(first) < len(users)
                some = slice(None) if wanted.all() else wanted
                yield first[some], second[some], values[some]

        def owners(keys: Keys) -> Any:
            return starts.searchsorted(places.add(keys), "right") - 1

        return collect(rounds(), self._comm, owners)

    def _warn_of_hashes(self, users: Keys, items: Keys) -> None:
        if self._rank or not self._may_show_hashes:
            return
        if max(items.max(initial=0), users.max() * (self._names is None)) >= _LOWEST_HASH:
            self._may_show_hashes = False
            log.warning(
                "this run has kept no names. If its ids were text, they show here as their keys, "
                "which are mpips.data.hash_strings(ids); a new run keeps the names"
            )
