"""The shared RMA window of a node: the wake-up counters, the clock board and the arenas."""

import mmap
import re
from pathlib import Path

import numpy as np
from mpi4py import MPI

from mpips._kernels.store import arena
from mpips._kernels.transport.signals import WAKEUP_BYTES
from mpips.errors import InputError


def _page_ceiling(size: int) -> int:
    return -(-size // mmap.PAGESIZE) * mmap.PAGESIZE


def _shared_mappings() -> list[tuple[int, ...]]:
    """Return where each of this process's shared mappings begins and ends, and its file offset."""
    lines = Path("/proc/self/maps").read_bytes().splitlines()
    shared = b"\n".join([line for line in lines if b" rw-s " in line])
    found = re.findall(rb"^(\w+)-(\w+) rw-s (\w+)", shared, re.MULTILINE)
    return [tuple(int(number, 16) for number in mapping) for mapping in found]


def uneven_part(size: int, comm: MPI.Intracomm) -> int:
    """Round up a rank's bytes of a window so that their sum is not whole pages.

    For whole pages MPICH 4 seeks an address that is free in every rank, by a system call a page.
    """
    return _page_ceiling(size) + (64 if comm.rank == comm.size - 1 else 0)


class NodeWindow:
    """Each rank adds its wake-up counter, ``extra`` zero bytes, and an arena. Collective."""

    def __init__(self, node: MPI.Intracomm, extra: int, arena_bytes: int, owner: str) -> None:
        control = _page_ceiling(WAKEUP_BYTES + extra)
        self._parts = node.allgather((control, arena_bytes, owner))
        self._aliases: list[tuple[int, int]] = []
        self._arenas: dict[int, arena.Arena] = {}
        size = uneven_part(mmap.PAGESIZE + control + arena_bytes, node)
        self._window = MPI.Win.Allocate_shared(size, 1, comm=node)
        self._mappings = _shared_mappings()
        if self._window.model != MPI.WIN_UNIFIED:
            raise InputError("this MPI's shared windows lack the unified memory model; use another")
        # Loads and stores are only defined inside an epoch, between calls of Sync.
        self._window.Lock_all(MPI.MODE_NOCHECK)
        np.asarray(MPI.buffer.fromaddress(self.wakeup(node.rank), control)).fill(0)
        if arena_bytes:
            self.arena(node.rank).format()
        self._window.Sync()
        node.Barrier()
        self._window.Sync()

    def wakeup(self, member: int) -> int:
        """Return the address of the wake-up counter of the node's rank ``member``."""
        return _page_ceiling(self._window.Shared_query(member)[0].address)

    def extra(self, member: int) -> int:
        """Return the address of the extra bytes of ``member``."""
        return self.wakeup(member) + WAKEUP_BYTES

    def arena(self, member: int) -> arena.Arena:
        """Return the arena of ``member``."""
        if member not in self._arenas:
            control, size, owner = self._parts[member]
            address = self._with_huge_pages(self.wakeup(member) + control, size)
            self._arenas[member] = arena.Arena(address, size, owner)
        return self._arenas[member]

    def _with_huge_pages(self, address: int, size: int) -> int:
        # MPI maps its file anywhere, but a huge page needs address and file offset to line up.
        for begin, end, offset in self._mappings:
            if begin <= address < end:
                alias = arena.map_alias(address, size, offset + address - begin)
                if alias:
                    self._aliases.append((alias, size))
                    return alias
        return address

    def free(self) -> None:
        """Collective over the node."""
        for alias, size in self._aliases:
            arena.unmap_alias(alias, size)
        self._window.Unlock_all()
        self._window.Free()
