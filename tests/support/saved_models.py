"""Writes checkpoints with known contents, without a job."""

import numpy as np

import mpips.initializers
import mpips.optim
from mpips._checkpoint import (
    ArrayPart,
    Folder,
    Manifest,
    Snapshot,
    TablePart,
    write_shard,
    write_state,
)
from mpips._checkpoint.name_merging import write_names
from mpips._store.array_spec import ArraySpec
from mpips._store.table_spec import TableSpec
from mpips._worker.naming import Naming

TABLE = TableSpec(
    name="weights",
    dim=2,
    dtype="float32",
    optimizer=mpips.optim.Adagrad(0.1),
    init=mpips.initializers.Normal(0.5),
    seed=7,
)
ARRAY = ArraySpec(name="layer", shape=(3, 5), dtype="float64", optimizer=mpips.optim.Adam(0.1))
KEYS = np.array([*range(50), 2**63, 2**64 - 1], np.uint64)
DENSE = np.arange(15.0)
DENSE_STATE = np.stack([DENSE + 100, DENSE + 200])


def rows_of(spec, keys):
    """Return the values and optimizer state that ``save`` gives ``keys``."""
    base = (keys % 1009).astype(np.int64)[:, None]
    values, state = base + np.arange(spec.dim), -base - np.arange(spec.state_dim)
    return values.astype(spec.dtype), state.astype(spec.dtype)


def table_part(spec, keys, servers, server):
    held = spec.axis.even_divide(servers, server)
    mine = keys[np.array([position in held for position in spec.positions(keys)], bool)]
    chunks = ((chunk, *rows_of(spec, chunk)) for chunk in np.array_split(mine, 3))
    sketch = np.eye(100, dtype=np.uint16)[server] if spec.admit_after > 1 else None
    return TablePart(spec, held, len(mine), chunks, sketch)


def save(
    folder,
    clock=1,
    *,
    servers=3,
    tables=(TABLE,),
    keys=KEYS,
    tag=None,
    state=None,
    names=(),
    keep_waiting=True,
):
    """Commit a checkpoint to an open ``Folder`` and return its path.

    ``names`` are files of names to merge into it.
    """
    staging = folder.begin()
    shards = []
    for server in range(servers):
        begin, end = (ARRAY.size * i // servers for i in (server, server + 1))
        dense = ArrayPart(ARRAY, begin, end, DENSE[begin:end], DENSE_STATE[:, begin:end], 9)
        parts = [table_part(spec, keys, servers, server) for spec in tables]
        shards.append(write_shard(staging, server, parts, [dense]))
    manifest = Manifest(
        clock=clock,
        seed=7,
        tables={spec.name: spec for spec in tables},
        arrays={ARRAY.name: ARRAY},
        shards=shards,
        states=[write_state(staging, 0, state or {"clock": clock}), write_state(staging, 1, {})],
        tag=tag,
    )
    staged = Snapshot(staging, manifest)
    for server in range(servers):
        manifest.names.extend(write_names(staged, names, server, 0 if keep_waiting else len(names)))
    return folder.commit(staging, manifest)


def name_files(scratch, names):
    """Return files that give the names in ``{key: name}``."""
    scratch.mkdir(exist_ok=True)
    naming = Naming(scratch, 0)
    naming.name_keys(list(names.values()), list(names))
    return naming.hand_over()


def save_once(path, **options):
    """Make ``path`` a run's folder with one more checkpoint, and return that checkpoint."""
    folder = Folder(path)
    try:
        return save(folder, **options)
    finally:
        folder.close()


def flip(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 0x10
    path.write_bytes(content)


def flip_values(step, shard=0, table="weights"):
    """Change one stored value."""
    record = Snapshot.open(step).manifest.shards[shard]
    flip(step / record["file"], record["datasets"][f"tables/{table}/values"]["offset"])
