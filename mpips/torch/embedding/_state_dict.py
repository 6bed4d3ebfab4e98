"""An embedding's hooks on ``state_dict``, which lacks the rows, and on ``load_state_dict``.

A stamp in the metadata, which ``deepcopy`` and ``torch.save`` keep, says which rows it goes with.
"""

import zlib
from typing import Any

import numpy as np
import torch

from mpips._worker.framework import clock_of, is_running, moment_of
from mpips.errors import InputError
from mpips.torch.embedding._access import KEEPING_ROWS

_SAMPLED_ROWS = 256


def leave_out_weight(module: Any, state: Any, prefix: str, metadata: Any) -> None:
    """Stamp it with this worker's count of its writes, and a digest of some rows in use."""
    del state[f"{prefix}weight"]
    if access := module._access:
        stamp = metadata["rows"] = {"job": access.token, "writes": access.pushes + access.loads}
        keys = access.recent_keys[:: len(access.recent_keys) // _SAMPLED_ROWS + 1].tolist()
        if keys and is_running(table := access.table):
            stamp |= {"keys": keys, "digest": _digest(module, keys), "moment": moment_of(table)}


def load_weight(module: Any, state: Any, prefix: str, metadata: Any, *_: Any) -> None:
    """Take the rows from the ``weight`` of PyTorch's own module, or check the table's."""
    access, table, padding = module._access, module.table, module.padding_idx
    matrix, state[f"{prefix}weight"] = state.get(f"{prefix}weight"), module.weight
    if matrix is None:
        if _have_moved(module, metadata.get("rows")):
            raise InputError(
                f"a state_dict has no rows of embeddings, and those of the table {table.name!r} "
                f"have moved on from the ones that it goes with; {KEEPING_ROWS}. To replace dense "
                "layers alone, load into those layers"
            )
    elif access is None:
        raise InputError(
            f"{prefix}weight cannot be loaded into the saved table {table.name!r}, which is "
            "read-only; leave it out, or use a table from ps.table"
        )
    elif not torch.is_tensor(matrix) or matrix.shape[1:] != (table.dim,):
        raise InputError(
            f"{prefix}weight must be a tensor of {table.dim} columns, as the table "
            f"{table.name!r} has, not {getattr(matrix, 'shape', type(matrix).__name__)}"
        )
    elif not hasattr(module, "mode") and padding in range(len(matrix)) and matrix[padding].any():
        raise InputError(
            f"row {padding} of {prefix}weight is not zero, but the row of padding_idx reads as "
            "zeros; zero it before loading, or leave padding_idx out"
        )
    else:
        access.load(matrix)


def _have_moved(module: Any, stamp: dict[str, Any] | None) -> bool:
    access, table = module._access, module.table
    if access and stamp and stamp["job"] == access.token:
        if stamp["writes"] != access.pushes + access.loads:
            return True
        if not is_running(table) or stamp.get("moment") in (None, moment_of(table)):
            return False
    if stamp and "keys" in stamp:
        return _digest(module, stamp["keys"]) != stamp["digest"]
    # Its age is unknown. In a resumed job, a trainer has restored the weights that suit the rows.
    resumed = access and access.held and module.weight.requires_grad and clock_of(table)
    return bool(access and (access.pushes or resumed))


def _digest(module: Any, keys: list[int]) -> int:
    pulled, access = np.array(keys, np.uint64), module._access
    rows = access.start_pull(pulled).wait() if access else module.table.pull(pulled)
    return zlib.crc32(rows.data)
