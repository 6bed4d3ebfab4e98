"""Keeping the keys of a program that fits its ``Columns`` anew each time it runs.

0.2.0 fitted another schema to the same rows, which is used if this process opens a checkpoint that
was made with it. The checkpoint shows that by a dataset's checksum, or else by the keys it holds.
"""

import hashlib
import json
import logging
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from mpips.data.columns import legacy
from mpips.data.columns.options import Options
from mpips.data.columns.schema import Schema
from mpips.errors import CheckpointError

if TYPE_CHECKING:
    from mpips.data.columns.legacy_fitting import OldFitting

Holds: TypeAlias = Callable[[NDArray[np.uint64]], NDArray[np.bool_]]

log = logging.getLogger("mpips")

_opened: dict[str, int] = {}  # the checksums in checkpoints, each with the rows of its dataset
_unmarked: dict[Any, Holds] = {}  # the old checkpoints that have no checksum
_new_fits: WeakValueDictionary[int, "Fit"] = WeakValueDictionary()
_last_fit: deque["Fit"] = deque(maxlen=1)  # its keys may outlive its Columns


@dataclass(unsafe_hash=True)
class Fit:
    """The schema that some ``Columns`` share with their copies."""

    schema: Schema
    has_given_keys: bool = field(default=False, compare=False)

    def offer(self, before: "OldFitting") -> None:
        """Let a checkpoint, whether it is open or will be, choose the schema as ``before``."""
        self._before = before
        self._follow(_opened, _unmarked.values())
        _new_fits[id(self)] = self
        _last_fit.append(self)

    def _follow(self, checksums: Mapping[str, int], unmarked: Iterable[Holds]) -> None:
        before = self._before
        if any(map(before.has_made, unmarked)):
            checksums = {**checksums, digest(before.options, before.old): before.new.rows}
            _opened.update(checksums)
        if not checksums or not any(map(legacy.is_digest, _opened)):
            return
        old, new = (digest(before.options, schema) for schema in (before.old, before.new))
        if old not in _opened:
            if any(legacy.is_digest(it) and n == before.new.rows for it, n in checksums.items()):
                log.warning("these Columns give other keys than the open checkpoint of 0.2.0 has")
        elif old in checksums or new in checksums:
            if new in _opened or (self.has_given_keys and self.schema is before.new):
                raise CheckpointError(
                    "a checkpoint has the keys that mpips 0.2.0 gave this table, but this process "
                    "already uses today's. Call mpips.load on it before any rows are read with "
                    "Columns that were fitted here, and use newer models in another process"
                )
            self.schema = before.old


def follow_checkpoint(
    checksums: Mapping[str, int], unmarked: Mapping[Any, Holds] | None = None
) -> None:
    """Have all ``Columns`` that are fitted in this process give the keys of a checkpoint."""
    _opened.update(checksums)
    _unmarked.update(unmarked := unmarked or {})
    for fit in list(_new_fits.values()):
        fit._follow(checksums, unmarked.values())


def gives_old_keys() -> bool:
    """Say whether some ``Columns`` of this process have followed a checkpoint of 0.2.0."""
    return any(fit.schema is not fit._before.new for fit in list(_new_fits.values()))


def digest(options: Options, schema: Schema) -> str:
    """Return a checksum of all that decides the labels, weights and keys."""
    decisions = json.dumps([options.label, options.weight]) + schema.text.partition(', "rows": ')[0]
    return legacy.digest(options, schema) or hashlib.sha256(decisions.encode()).hexdigest()[:16]
