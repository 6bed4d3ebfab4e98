"""Shards in ordinary memory, without MPI."""

import mmap

import numpy as np

from mpips._kernels.store import shard
from mpips._kernels.store.arena import Arena
from mpips._store.table_spec import TableSpec


class _OwningArena(Arena):
    """Keeps its memory mapped for as long as a shard uses it."""


class Store:
    def __init__(self, size=1 << 28):
        self.memory = np.frombuffer(mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE), np.uint8)
        self.arena = _OwningArena(self.memory.ctypes.data, size, "server 0")
        self.arena.memory = self.memory
        self.arena.format()

    def shard(self, sketch_bytes=0, dtype="float32", tracked=False, **settings):
        spec, salt = TableSpec(name="t", dtype=dtype, **settings), 0x9E3779B97F4A7C15
        layout = spec.layout()
        offset = shard.create(self.arena, layout, str(spec), salt, sketch_bytes, spec.aged, tracked)
        made = shard.Shard(self.arena, offset, layout, str(spec))
        made.set_limits(spec.max_rows or 0, spec.expire_after or 0, 0)
        return made
