"""The best items for each user, from a saved matrix factorization."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from mpips._answers.vectors import as_names
from mpips._kernels.models.grouping import Numbering
from mpips._models.mf.exchange import ROUND_PAIRS, Listed, exchange, listed
from mpips._models.mf.factors import Factors
from mpips._models.mf.pairs import Collector, Pairs
from mpips.data import read
from mpips.data._formats import PAIRS, UNRATED
from mpips.data._rating_ids import LOWEST_HASH, spelled
from mpips.data._table_shape import names_users
from mpips.keys import Keys
from mpips.training import _ranks as ranks
from mpips.training._ranking import Candidates, Floats
from mpips.training._source import Source

if TYPE_CHECKING:
    from mpi4py import MPI

log = logging.getLogger("mpips")

COLUMNS = ("user", "item", "score")
_BLOCK_USERS, _BLOCK_LINES = 1 << 14, 1 << 20
T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    model: Factors
    users: Any
    """Names, or the path of a file with a name a line; None for all."""
    top: int
    exclude: Source
    history: Source


class _History(NamedTuple):
    pairs: Pairs
    """Only those whose items the model knows."""
    repeats: Pairs
    """The same pairs, each with how often it occurs."""
    users: Keys
    names: Any


class Recommender:
    """With ``comm``, each rank serves a consecutive share of the users. Collective."""

    def __init__(self, request: Request, comm: MPI.Intracomm | None = None) -> None:
        model = request.model
        self._model, self._request, self._comm = model, request, comm
        self._rank, self._size = (comm.rank, comm.size) if comm else (0, 1)
        self._user_ids, self._item_ids = model.vectors("users"), model.vectors("items")
        self._history = self._agreed(self._read_history)
        keys, names = self._agreed(self._choose_users)
        starts = len(keys) * np.arange(self._size + 1) // self._size
        own = slice(starts[self._rank], starts[self._rank + 1])
        self._users, self._names = keys[own], None if names is None else names[own]
        self._excluded = self._read_excluded(keys, starts)
        self._warned = self._rank > 0

    def tables(self) -> Iterator[Any]:
        """Yield this rank's recommendations as Arrow tables, a block of users at a time."""
        import pyarrow as pa

        model, as_arrow = self._model, self._user_ids.as_arrow
        candidates, top = Candidates(model.items), max(1, min(self._request.top, len(model.items)))
        step = max(1, min(_BLOCK_USERS, _BLOCK_LINES // top))
        for start in range(0, len(self._users), step):
            users = self._users[start : start + step]
            history, excluded = self._history.pairs.rows(users), self._excluded.rows(users)
            rows = self._rows(users, history)
            if len(history.columns):
                excluded = Pairs.joined([excluded, history]).rows(users)
            best = candidates.top(model.queries(rows), top, excluded.key_lists())
            filled = np.isfinite(best.scores)
            self._warn_of_hashes(users, best.keys[filled])
            names = self._user_ids.names_of(users) if self._names is None else self._names[start:]
            columns = [
                pa.DictionaryArray.from_arrays(as_arrow(np.nonzero(filled)[0]), names[:step]),
                self._item_ids.repeated_names_of(best.keys[filled]),
                as_arrow(model.scores(rows, best.scores)[filled]),
            ]
            yield pa.Table.from_arrays(columns, COLUMNS)

    def _rows(self, users: Keys, history: Pairs) -> Floats:
        rows = self._model.users.pull(users, default=0)
        if (fresh := history.sizes > 0).any():
            pairs = self._history.pairs.rows(users[fresh]).compacted()
            repeats = self._history.repeats.rows(users[fresh]).values
            rows[fresh] = self._model.fold_in(pairs, repeats)
        return rows

    def _agreed(self, work: Callable[[], T]) -> T:
        return ranks.on_all(work) if self._comm else work()

    def _choose_users(self) -> tuple[Keys, Any]:
        """Return the keys of all users to serve, and their names unless the model has those."""
        ids, history, given = self._user_ids, self._history, self._request.users
        if given is None and not self._request.history:
            scanned = (keys for keys, _ in ids.table.scan())
            return np.sort(np.concatenate([np.empty(0, np.uint64), *scanned])), None
        if given is None:
            names, keys = history.names, history.users
        else:
            names = self._read_names(given) if isinstance(given, os.PathLike) else as_names(given)
            keys = ids.keys_of(names)
        servable = ids.is_stored(keys) | np.isin(keys, history.pairs.keys)
        if not servable.all():
            unknown = names.filter(ids.as_arrow(~servable))
            if given is not None:
                raise ids.unknown(
                    unknown, "give one user a line, and new users' pairs in --history"
                )
            error = ids.unknown(
                unknown, f"the model knows no item of theirs in {self._request.history}"
            )
            if not servable.any():
                raise error
            if self._rank == 0:
                log.warning("%s, so they are left out", error)
        firsts = np.sort(np.unique(keys, return_index=True)[1])
        firsts = firsts[servable[firsts]]
        return keys[firsts], names.take(ids.as_arrow(firsts))

    def _read_names(self, path: os.PathLike[str]) -> Any:
        import pyarrow as pa
        from pyarrow import compute

        ids = self._user_ids
        blocks = map(as_names, read(path, format="lines", batch_size=ROUND_PAIRS))
        lines = pa.concat_arrays([as_names([]), *blocks])
        names = spelled(lines, np.arange(len(lines))).cast(pa.large_string())
        names = names.filter(compute.binary_length(names).cast("bool"))
        if len(names) and names_users(names[0].as_py()):
            first = ids.keys_of(names[:1])
            return (
                names if ids.is_stored(first)[0] or first[0] in self._history.users else names[1:]
            )
        return names

    def _read_history(self) -> _History:
        """Every rank reads all of it."""
        import pyarrow as pa

        source = replace(self._request.history, format=self._model.history_format)
        sums, repeats, numbering, names = Collector(), Collector(), Numbering(), [as_names([])]
        for batch in source.read(ROUND_PAIRS) if source else ():
            users, items, values = listed(batch)
            useful = self._item_ids.is_stored(items) & ((values > 0) | (source.format != PAIRS))
            sums.add(users[useful], items[useful], values[useful])
            repeats.add(users[useful], items[useful], np.ones_like(values[useful]))
            known = numbering.count
            numbers, firsts = np.unique(numbering.add(users), return_index=True)
            names.append(spelled(batch.kept[0], firsts[numbers >= known]).cast(pa.large_string()))
        return _History(sums.pairs(), repeats.pairs(), numbering.keys(), pa.concat_arrays(names))

    def _read_excluded(self, users: Keys, starts: Any) -> Pairs:
        """Each rank reads a share, and sends the pairs to the ranks that serve their users."""
        source = replace(self._request.exclude, format=UNRATED)
        batches = source.read(ROUND_PAIRS, (self._rank, self._size)) if source else iter(())
        places = Numbering()
        places.add(users)

        def rounds() -> Iterator[Listed]:
            # All ranks take each turn, so that they meet if one finds a bad line.
            while True:
                batch = self._agreed(partial(next, batches, None))
                if not (self._comm.allreduce(batch is not None) if self._comm else batch):
                    return
                first, second, values = (
                    listed(batch) if batch else (users[:0], users[:0], starts[:0])
                )
                wanted = places.add(first) < len(users)
                yield (
                    (first, second, values)
                    if wanted.all()
                    else (first[wanted], second[wanted], values[wanted])
                )

        return exchange(
            self._comm, rounds(), lambda keys: starts.searchsorted(places.add(keys), "right") - 1
        )

    def _warn_of_hashes(self, users: Keys, items: Keys) -> None:
        if self._warned or not self._model.saved._names.empty:
            return
        if max(items.max(initial=0), users.max() * (self._names is None)) >= LOWEST_HASH:
            self._warned = True
            log.warning(
                "this run has kept no names. If its ids were text, they show here as their keys, "
                "which are mpips.data.hash_strings(ids); a new run keeps the names"
            )
