"""The best items for each user, from a saved model."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from mpips._models.mf.factors import Factors
from mpips._models.mf.matrix import ROUND_PAIRS, LocalTable, collect, listed
from mpips.data import read_names
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import Best, Candidates, Numbering, Source, Vectors, as_names

_BLOCK_USERS, _BLOCK_LINES = 1 << 14, 1 << 20
_LOWEST_HASH = 1 << 40
_NO_PAIRS = collect(())
_COLUMNS = {"user": pa.large_string(), "item": pa.large_string(), "score": pa.float32()}


@dataclass
class Recommender:
    """Serves ``users`` from ``items``. Both are names, a table or file of them, or None for all.

    ``exclude`` and ``history`` are a ``Source`` each, if they are given.
    With ``comm`` it is collective, and each rank serves a consecutive share. ``on_all`` then calls
    a function, and raises on every rank if that fails on one.
    """

    model: Factors
    top: int
    users: Any = None
    exclude: Any = None
    history: Any = None
    items: Any = None
    fallback: str | None = None
    comm: Any = None
    on_all: Callable[[Callable[[], Any]], Any] = lambda work: work()

    def __post_init__(self) -> None:
        if self.fallback not in (None, "popular"):
            raise InputError(f"the fallback is {self.fallback!r}; the only one is 'popular'")
        self.schema = pa.schema(_COLUMNS | ({"fallback": pa.bool_()} if self.fallback else {}))
        self._rank: int = self.comm.rank if self.comm else 0
        self._size: int = self.comm.size if self.comm else 1
        self._user_ids, self._item_ids = self.model.vectors("users"), self.model.vectors("items")
        self._history = self._repeats = _NO_PAIRS
        keys, names = self.on_all(self._choose_users)
        self.on_all(self._choose_items)
        starts = len(keys) * np.arange(self._size + 1) // self._size
        own = slice(starts[self._rank], starts[self._rank + 1])
        self._keys, self._names = keys[own], None if names is None else names[own]
        self._excluded = self._read_excluded(keys, starts) if self.exclude else _NO_PAIRS
        self._may_show_hashes = not (self.model.format.exact_ids or self._user_ids.has_names)

    def tables(self) -> Iterator[Any]:
        """Yield this rank's recommendations as Arrow tables, a block of users at a time."""
        as_arrow, step = Vectors.as_arrow, max(1, min(_BLOCK_USERS, _BLOCK_LINES // self.top))
        for start in range(0, len(self._keys), step):
            users = self._keys[start : start + step]
            best, is_unknown = self._best(users)
            lines, items = np.nonzero(filled := np.isfinite(best.scores))[0], best.keys[filled]
            shown = items.max(initial=0), users.max() * (self._names is None)
            if self._may_show_hashes and max(shown) >= _LOWEST_HASH:
                self._may_show_hashes = False
                self._warn("this run kept no names; text ids show as mpips.data.hash_strings(ids)")
            names = self._user_ids.names_of(users) if self._names is None else self._names[start:]
            columns = [
                pa.DictionaryArray.from_arrays(as_arrow(lines), names[:step]),
                self._item_ids.repeated_names_of(items),
                as_arrow(best.scores[filled]),
                *([as_arrow(is_unknown[lines])] if self.fallback else []),
            ]
            yield pa.Table.from_arrays(columns, self.schema.names)

    def _best(self, users: Keys) -> tuple[Best, Any]:
        """Return the best items of some users, and which of the users get the popular ones."""
        model, excluded = self.model, self._excluded.rows(users)
        rows = self._user_ids.table.pull(users, default=0)
        if self.history and (fresh := self._history.rows(users).sizes > 0).any():
            history = self._history.rows(users[fresh]).compacted()
            rows[fresh] = model.fold_in(history, self._repeats.rows(users[fresh]).values)
            excluded = collect([excluded.listed(), history.listed()]).rows(users)
        search = partial(self._candidates.top, top=self.top, excluded=excluded.key_lists())
        keys, scores = model.best_items(rows, search)
        is_unknown = ~self._can_serve(users) if self.fallback else np.zeros(len(users), bool)
        if is_unknown.any():
            hidden = self._excluded.rows(users[is_unknown]).key_lists()
            ones = np.ones((len(hidden.offsets) - 1, 1), np.float32)
            keys[is_unknown], scores[is_unknown] = self._popular.top(ones, self.top, hidden)
        return Best(keys, scores), is_unknown

    def _choose_users(self) -> tuple[Keys, Any]:
        """Return the keys of all users to serve, and their names unless the model has those."""
        ids, names = self._user_ids, self._read_history() if self.history else None
        if self.users is not None:
            names = _names(self.users, "user", lambda some: self._can_serve(ids.keys_of(some)))
        if names is None:
            return ids.all_keys(), None
        keys = ids.keys_of(names)
        if not (servable := self._can_serve(keys) | bool(self.fallback)).all():
            advice = "give known items of theirs in --history, or add --fallback popular"
            error = ids.unknown(names, ~servable, advice)
            if self.users is not None or not servable.any():
                raise error
            self._warn(f"{error}. They are left out")
        firsts = np.sort(np.unique(keys, return_index=True)[1])
        firsts = firsts[servable[firsts]]
        return keys[firsts], names.take(ids.as_arrow(firsts))

    def _choose_items(self) -> None:
        ids, self._candidates = self._item_ids, self.model.candidates
        keys = ids.all_keys() if self.fallback and self.items is None else np.empty(0, np.uint64)
        if self.items is not None:
            names = _names(self.items, "item", lambda some: ids.is_stored(ids.keys_of(some)))
            if not (known := ids.is_stored(keys := ids.keys_of(names))).all():
                error = ids.unknown(names, ~known, "they cannot be recommended")
                if not known.any():
                    raise error
                self._warn(str(error))
            keys = np.unique(keys[known])
            self._candidates = Candidates(LocalTable(keys, ids.table.pull(keys)))
        self.top = max(1, min(self.top, len(ids.table if self.items is None else keys)))
        if self.fallback:
            self._popular = Candidates(LocalTable(keys, self.model.item_counts(keys)[:, None]))

    def _can_serve(self, users: Keys) -> Any:
        return self._user_ids.is_stored(users) | (self._history.rows(users).sizes > 0)

    def _read_history(self) -> Any:
        """Keep the pairs whose items are known, and return the users' names. All ranks read all."""
        parts, numbering, names = [], Numbering(), [as_names([])]
        source = self.history.read_as(replace(self.model.format, keeps_users=True))
        for batch in source.read(ROUND_PAIRS):
            users, items, values = listed(batch)
            is_known, count = self._item_ids.is_stored(items), numbering.count
            parts.append((users[is_known], items[is_known], values[is_known]))
            numbers, firsts = np.unique(numbering.add(users), return_index=True)
            new = batch.kept["user"].take(Vectors.as_arrow(firsts[numbers >= count]))
            names += new.cast(pa.large_string()).chunks
        self._history = collect(parts)
        self._repeats = collect((users, items, np.ones_like(ones)) for users, items, ones in parts)
        return pa.concat_arrays(names)

    def _read_excluded(self, users: Keys, starts: Any) -> Any:
        """Each rank reads a share, and sends the pairs to the ranks that serve their users."""
        source = self.exclude.read_as(replace(self.model.format, value=None))
        places = Numbering()
        places.add(users)

        def own_share() -> list[Any]:
            blocks = map(listed, source.read(ROUND_PAIRS, (self._rank, self._size)))
            marked = ((block, places.find(block[0]) >= 0) for block in blocks)
            return [[column[is_wanted] for column in block] for block, is_wanted in marked]

        blocks = self.on_all(own_share)  # so that the ranks meet if one finds a bad line
        rounds = (blocks.pop() for _ in range(len(blocks)))  # which frees them on the way
        return collect(rounds, self.comm, lambda keys: np.digitize(places.find(keys), starts[1:]))

    def _warn(self, text: str) -> None:
        if self._rank == 0:
            self.model.log.warning("%s", text)


def _names(given: Any, role: str, is_known: Callable[[Any], Any]) -> Any:
    if isinstance(given, os.PathLike | Source) or hasattr(given, "columns"):
        return read_names(given.paths if isinstance(given, Source) else given, role, is_known)
    return as_names(given)
