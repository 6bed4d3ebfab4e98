"""A table's filters at work: keys and rows to bytes and back. A last byte says what was done."""

import hashlib
import random
import sys
from collections import OrderedDict
from enum import IntFlag
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.transport.quantize import quantize, restore
from mpips._store.table_spec import TableSpec
from mpips.filters import Compress, KeyCache, Quantize
from mpips.keys import Keys

Bytes = NDArray[np.uint8]

_DIGEST_BYTES = 16
_ENTRY_BYTES = 256  # what remembering a list costs, besides its keys
_WORTH_COMPRESSING = 128
# Values that share a unit when quantized: a row, or where rows are short, a run down a column.
_SHORT_ROW, _COLUMN_RUN = 8, 16


class _Form(IntFlag):
    PLAIN = 0
    COMPRESSED = 1
    QUANTIZED = 2
    DIFFERENCES = 4
    DIGEST = 8
    REMEMBER = 16


class Codec:
    """One end of the link between a worker and a server.

    Both ends remember the same key lists, as long as they meet them in the same order.
    """

    def __init__(self, spec: TableSpec, servers: int, ends: tuple[int, int]) -> None:
        chosen: dict[type, Any] = {type(each): each for each in spec.filters}
        self._dtype = spec.dtype
        self._compresses = Compress in chosen
        self._bits = chosen[Quantize].bits if Quantize in chosen else 0
        self._capacity = chosen[KeyCache].capacity // servers if KeyCache in chosen else 0
        self._lists: OrderedDict[bytes, tuple[int, Keys | None]] = OrderedDict()
        self._held = 0
        self._rounding = random.Random(f"{spec.seed}/{spec.name}/{ends}")

    def pack_keys(self, keys: Keys) -> Bytes:
        form = _Form.PLAIN
        if _DIGEST_BYTES < keys.nbytes <= self._capacity - _ENTRY_BYTES:
            digest = _digest(keys)
            if self._note(digest, keys.nbytes, None):
                return _sealed(np.frombuffer(digest, np.uint8), _Form.DIGEST)
            form = _Form.REMEMBER
        if self._compresses and len(keys) > 1 and (keys[1:] > keys[:-1]).all():
            keys, form = np.diff(keys, prepend=np.uint64(0)), form | _Form.DIFFERENCES
        return self._squeezed(keys.reshape(-1, 1), form)

    def unpack_keys(self, packed: Bytes) -> Keys:
        form = _Form(int(packed[-1]))
        if form == _Form.DIGEST:
            self._lists.move_to_end(digest := packed[:-1].tobytes())
            known = self._lists[digest][1]
            assert known is not None
            return known
        keys = _expanded(packed, 8).view(np.uint64)
        if _Form.DIFFERENCES in form:
            keys = np.cumsum(keys)
        if _Form.REMEMBER in form:
            self._note(_digest(keys), keys.nbytes, keys.copy())
        return keys

    def _note(self, digest: bytes, size: int, keys: Keys | None) -> bool:
        """Make a list the most recently used; say whether it was known."""
        if digest in self._lists:
            self._lists.move_to_end(digest)
            return True
        self._lists[digest] = size + _ENTRY_BYTES, keys
        self._held += size + _ENTRY_BYTES
        while self._held > self._capacity:
            self._held -= self._lists.popitem(last=False)[1][0]
        return False

    def pack_rows(self, rows: NDArray[Any], exact: bool) -> Bytes:
        if exact or not self._bits or np.isinf(rows).any():
            return self._squeezed(rows, _Form.PLAIN)
        group = _group_for(rows.shape[1])
        runs = np.ascontiguousarray(rows if rows.shape[1] >= _SHORT_ROW else rows.T).reshape(-1)
        units = -(-rows.size // group)
        packed = np.empty(2 * units + rows.size * self._bits // 8, np.uint8)
        quantize(runs, group, *self._codes_and_units(packed, units), self._rounding.getrandbits(64))
        return self._squeezed(packed.reshape(-1, 1), _Form.QUANTIZED)

    def unpack_rows(self, packed: Bytes, count: int, width: int) -> NDArray[Any]:
        if not int(packed[-1]) & _Form.QUANTIZED:
            return _expanded(packed, self._dtype.itemsize).view(self._dtype).reshape(count, width)
        group, runs = _group_for(width), np.empty(count * width, self._dtype)
        restore(*self._codes_and_units(_expanded(packed, 1), -(-len(runs) // group)), group, runs)
        if width >= _SHORT_ROW:
            return runs.reshape(count, width)
        return np.ascontiguousarray(runs.reshape(width, count).T)

    def _codes_and_units(self, packed: Bytes, units: int) -> tuple[NDArray[Any], NDArray[Any]]:
        codes = packed[2 * units :].view(np.int8 if self._bits == 8 else np.uint16)
        return codes, packed[: 2 * units].view(np.uint16)

    def _squeezed(self, rows: NDArray[Any], form: _Form) -> Bytes:
        plain = rows.reshape(-1).view(np.uint8)
        if self._compresses and len(plain) >= _WORTH_COMPRESSING:
            # The same byte of neighbouring numbers is often equal, so those are put side by side.
            planes = np.ascontiguousarray(plain.reshape(-1, rows.itemsize).T)
            squeezed = _zstd().compress(planes.reshape(-1), 1)
            if len(squeezed) < len(plain):
                return _sealed(np.frombuffer(squeezed, np.uint8), form | _Form.COMPRESSED)
        return _sealed(plain, form)


def _expanded(packed: Bytes, itemsize: int) -> Bytes:
    if not int(packed[-1]) & _Form.COMPRESSED:
        return packed[:-1]
    planes = np.frombuffer(_zstd().decompress(packed[:-1]), np.uint8)
    return planes.reshape(itemsize, -1).T.flatten()


def _sealed(payload: Bytes, form: _Form) -> Bytes:
    return np.append(payload, np.uint8(form))


def _digest(keys: Keys) -> bytes:
    return hashlib.sha256(keys.data).digest()[:_DIGEST_BYTES]


def _group_for(width: int) -> int:
    return width if width >= _SHORT_ROW else _COLUMN_RUN


def _zstd() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd
