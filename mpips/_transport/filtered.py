"""Both ends of the requests about a table that has filters."""

import numpy as np

from mpips._kernels.store.aggregate import gather, scatter
from mpips._kernels.transport.outbox import Call, RemoteShard
from mpips._kernels.transport.service import Target
from mpips._store.steps import Rows, Sources, Stamp
from mpips._store.table_spec import TableSpec
from mpips._transport.codec import Codec
from mpips._transport.mailbox import Bytes
from mpips._transport.operations import PULL, PUSH
from mpips.keys import Keys

# A pull's reply is its length and then the packed rows, which may be a few bytes over the plain.
_LENGTH_BYTES, _SPARE_BYTES = 8, 16


class FilteredShard:
    """Packs the keys and rows of plain calls by ``codec`` before they go to ``remote``."""

    def __init__(self, remote: RemoteShard, codec: Codec) -> None:
        self._remote, self._codec, self._traffic = remote, codec, remote.traffic

    def submit(
        self,
        call: Call,
        op: int,
        keys: Keys,
        rows: Rows | None,
        sources: Sources,
        extra: Rows | None,
        stamp: Stamp,
    ) -> None:
        codec, traffic, count = self._codec, self._traffic, len(keys)
        packed_keys, packed_rows = codec.pack_keys(keys), None
        traffic.raw_bytes_sent += keys.nbytes - len(packed_keys)
        sent = extra if op == PULL else None if rows is None else gather(rows, sources, extra)
        if sent is not None:
            packed_rows = codec.pack_rows(sent, op != PUSH)
            traffic.raw_bytes_sent += sent.nbytes - len(packed_rows)
        if op != PULL:
            traffic.keys_pushed += count * (rows is not None)
            self._remote.submit_bytes(call, op, count, packed_keys, packed_rows, stamp)
            return
        assert rows is not None

        def read(reply: Bytes) -> int:
            end = _LENGTH_BYTES + int(reply[:_LENGTH_BYTES].view(np.int64)[0])
            pulled = codec.unpack_rows(reply[_LENGTH_BYTES:end], count, rows.shape[1])
            traffic.raw_bytes_received += pulled.nbytes - end
            scatter(pulled, sources, rows)
            return end

        traffic.keys_pulled += count
        room = _LENGTH_BYTES + count * rows[0].nbytes + _SPARE_BYTES
        self._remote.submit_bytes(
            call, op, count, packed_keys, packed_rows, stamp, None, room, read
        )


class FilteredTarget:
    """Serves a ``FilteredShard``, as ``Service`` asks. The shard is on ``rank``."""

    def __init__(self, target: Target, spec: TableSpec, servers: int, rank: int) -> None:
        self._target, self._spec, self._servers, self._rank = target, spec, servers, rank
        self._codecs: dict[int, Codec] = {}

    def use(self, target: Target, spec: TableSpec) -> None:
        """Take a new declaration, and keep the lists of keys that the workers rely on."""
        self._target, self._spec = target, spec

    def codec_for(self, source: int) -> Codec:
        """Return this end of the link with the rank ``source``."""
        if source not in self._codecs:
            self._codecs[source] = Codec(self._spec, self._servers, (self._rank, source))
        return self._codecs[source]

    def __call__(
        self, source: int, op: int, packed_keys: Bytes, packed: Bytes, stamp: Stamp, reply: Bytes
    ) -> int:
        spec, codec = self._spec, self.codec_for(source)
        keys = codec.unpack_keys(packed_keys)
        if op != PULL:
            width = spec.push_dim if op == PUSH else spec.dim
            written = codec.unpack_rows(packed, len(keys), width) if len(packed) else None
            return self._target.apply(op, keys, written, None, None, stamp)
        rows = np.empty((len(keys), spec.dim), spec.dtype)
        fill = codec.unpack_rows(packed, 1, spec.dim) if len(packed) else None
        self._target.apply(PULL, keys, rows, None, fill, stamp)
        # A default must come back as it was given, and only 0 and NaN survive rounding.
        packed = codec.pack_rows(rows, fill is not None and bool((abs(fill) > 0).any()))
        reply[:_LENGTH_BYTES].view(np.int64)[0] = len(packed)
        reply[_LENGTH_BYTES : _LENGTH_BYTES + len(packed)] = packed
        return _LENGTH_BYTES + len(packed)
