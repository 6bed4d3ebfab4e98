"""Keeping the keys of a program that fits its ``Columns`` anew each time it runs.

A checkpoint has only the checksum of such a schema, and 0.2.0 fitted another one to the same rows.
So where this process opens a checkpoint with the checksum of that other schema, it is used.
"""

import hashlib
import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from weakref import WeakValueDictionary

from mpips.data.columns import legacy
from mpips.data.columns.options import Options
from mpips.data.columns.schema import Schema
from mpips.errors import CheckpointError

log = logging.getLogger("mpips")

_opened: dict[str, int] = {}  # the checksums in checkpoints, each with the rows of its dataset
_new_fits: WeakValueDictionary[int, "Fit"] = WeakValueDictionary()


@dataclass(unsafe_hash=True)
class Fit:
    """The schema that some ``Columns`` share with their copies."""

    schema: Schema
    has_given_keys: bool = field(default=False, compare=False)

    def offer(self, options: Options, as_before: Callable[[], Schema]) -> None:
        """Let a checkpoint, whether it is open or will be, choose the schema ``as_before``."""
        self._options, self._new, self._as_before = options, self.schema, as_before
        self._follow(_opened)
        _new_fits[id(self)] = self

    @cached_property
    def _old(self) -> Schema:
        return self._as_before()

    def _follow(self, checksums: Mapping[str, int]) -> None:
        if not checksums or not any(map(legacy.is_digest, _opened)):
            return
        old, new = (digest(self._options, schema) for schema in (self._old, self._new))
        if old not in _opened:
            if any(legacy.is_digest(it) and n == self._new.rows for it, n in checksums.items()):
                log.warning("these Columns give other keys than the open checkpoint of 0.2.0 has")
        elif old in checksums or new in checksums:
            if new in _opened or (self.has_given_keys and self.schema is self._new):
                raise CheckpointError(
                    "a checkpoint has the keys that mpips 0.2.0 gave this table, but this process "
                    "already uses today's. Call mpips.load on it before any rows are read with "
                    "Columns that were fitted here, and use newer models in another process"
                )
            self.schema = self._old


def follow_checkpoint(checksums: Mapping[str, int]) -> None:
    """Have all ``Columns`` that are fitted in this process give the keys of a checkpoint."""
    _opened.update(checksums)
    for fit in list(_new_fits.values()):
        fit._follow(checksums)


def digest(options: Options, schema: Schema) -> str:
    """Return a checksum of all that decides the labels, weights and keys."""
    decisions = json.dumps([options.label, options.weight]) + schema.text.partition(', "rows": ')[0]
    return legacy.digest(options, schema) or hashlib.sha256(decisions.encode()).hexdigest()[:16]
