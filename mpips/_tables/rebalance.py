"""Choosing new ranges for a table, and moving its rows to them. Workers do both, in parallel."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.store.aggregate import gather
from mpips._kernels.transport.slicing import Router
from mpips._store.stored_table import WHOLE_SCAN, batches
from mpips._store.table_spec import TableSpec
from mpips._tables.access import ShardAccess
from mpips.keys import KeyRange, Keys

SAMPLED_KEYS = 1 << 18
# Moving keys to spread traffic costs memory, so it is done only past this imbalance.
TOLERATED_TRAFFIC = 1.5

Sample = tuple[Keys, NDArray[np.float64]]
"""Positions on a table's axis, and how many keys or accesses each stands for."""


def checked_ranges(spec: TableSpec, ranges: Sequence[KeyRange], servers: int) -> list[KeyRange]:
    """Return ``ranges`` if they give every key exactly one server."""
    ranges = list(ranges)
    if not all(isinstance(each, KeyRange) for each in ranges):
        raise TypeError(f"{spec}: ranges must be mpips.KeyRange objects")
    if len(ranges) != servers:
        raise ValueError(f"{spec}: {len(ranges)} ranges for {servers} servers; give one for each")
    owned = sorted((each.begin, each.end) for each in ranges if not each.empty)
    bounds = [(0, spec.axis.begin), *owned, (spec.axis.end, 0)]
    for (_, end), (begin, _) in pairwise(bounds):
        if end != begin:
            raise ValueError(
                f"{spec}: the ranges {'leave a gap' if end < begin else 'overlap or run over'} "
                f"from {min(end, begin)} to {max(end, begin)}; they must tile {spec.axis}"
            )
    return ranges


def sample_stored(access: ShardAccess, servers: Sequence[int]) -> Sample:
    """Sample the keys on ``servers``. A span of the scan order is a random share of a shard."""
    counts = access.counts()
    share = min(1.0, max(SAMPLED_KEYS, 4096 * len(counts)) / max(1, sum(counts)))
    span = KeyRange(0, max(1, int(WHOLE_SCAN.size * share)))
    found = [
        keys for server in servers for keys, _ in batches(access.maintenance[server].scan, span)
    ]
    positions = access.spec.positions(np.concatenate([np.empty(0, np.uint64), *found]))
    return positions, np.full(len(positions), 1 / share)


def sample_traffic(access: ShardAccess) -> Sample:
    positions = access.spec.positions(access.sample.keys())
    return positions, np.full(len(positions), float(access.sample.stride))


def even_ranges(
    axis: KeyRange, servers: int, stored: Sequence[Sample], traffic: Sequence[Sample]
) -> list[KeyRange]:
    """Return ranges with equal keys, or equal keys plus traffic if some would be too busy."""
    keys, accesses = _joined(stored), _joined(traffic)
    if not len(keys[0]):
        keys = accesses
    if not len(keys[0]):
        return [axis.even_divide(servers, server) for server in range(servers)]
    cuts = _quantiles(keys, servers)
    loads = np.bincount(cuts.searchsorted(accesses[0], "right"), accesses[1], servers)
    # Too small a sample, or traffic below one access a key, says little about the load.
    telling = len(accesses[0]) >= 32 * servers and loads.sum() > keys[1].sum() / 4
    if telling and loads.max() > TOLERATED_TRAFFIC * loads.mean():
        shares = [(positions, weights / weights.sum()) for positions, weights in (keys, accesses)]
        cuts = _quantiles(_joined(shares), servers)
    return [KeyRange(*pair) for pair in pairwise([axis.begin, *cuts.tolist(), axis.end])]


def _joined(samples: Sequence[Sample]) -> Sample:
    return np.concatenate([s[0] for s in samples]), np.concatenate([s[1] for s in samples])


def _quantiles(sample: Sample, parts: int) -> Keys:
    order = np.argsort(sample[0])
    totals = np.cumsum(sample[1][order])
    places = totals.searchsorted(totals[-1] * np.arange(1, parts) / parts, "right")
    return sample[0][order][np.minimum(places, len(order) - 1)]


def move_rows(access: ShardAccess, server: int, ranges: list[KeyRange]) -> None:
    """Move what ``server`` holds outside its new range. Nobody else may be using the table."""
    old, source = access.ranges[server], access.maintenance[server]
    heirs = [s for s, new in enumerate(ranges) if s != server and not new.intersection(old).empty]
    if not heirs:
        return
    if access.spec.admit_after > 1:
        sketch = source.sketch()
        for heir in heirs:
            access.maintenance[heir].merge_sketch(sketch)
    router = Router(ranges, access.spec.key_range is None)
    for keys, rows in batches(source.scan, with_state=True):
        for owner, own_keys, sources in router.cut(keys):
            if owner != server:
                access.maintenance[owner].load(own_keys, gather(rows, sources))
                source.evict(own_keys)
