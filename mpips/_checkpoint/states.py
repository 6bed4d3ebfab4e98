"""Workers' ``ps.state`` on disk: a JSON tree whose arrays are HDF5 datasets. Nothing is pickled."""

import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr
from numpy.typing import NDArray

from mpips._checkpoint.files import FileReader, FileRecord, write_file
from mpips.errors import CheckpointError

_MAX_DEPTH = 100
_TREE_STEP = 2048
_COLLECTIONS = {"tuple": tuple, "set": set, "frozenset": frozenset}


def write_state(staging: Path, worker: int, state: Mapping[Any, Any]) -> FileRecord | None:
    """Write and sync a worker's state, and return its entry for the manifest.

    An empty state needs no file, and its entry is ``None``.
    """
    if isinstance(state, Mapping) and not state:
        return None
    encoder = _Encoder()
    tree = json.dumps(encoder.encode(state, ()))
    tree += " " * (-len(tree) % _TREE_STEP)  # so that the next save's file has the same layout
    datasets = {"tree": np.frombuffer(tree.encode(), np.uint8), **encoder.datasets}
    return write_file(Path(staging, f"worker-{worker:05d}.h5"), datasets)


class States(Sequence[dict[Any, Any]]):
    """The workers' saved states, each read and verified when it is asked for."""

    def __init__(
        self,
        folder: Path = Path(),
        records: Sequence[FileRecord | None] = (),
        readers: Mapping[str, FileReader] | None = None,
    ) -> None:
        """With ``readers`` that are open already, the states outlive their checkpoint."""
        self._folder, self._records, self._readers = folder, records, readers or {}

    def __len__(self) -> int:
        return len(self._records)

    @overload
    def __getitem__(self, index: int) -> dict[Any, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[Any, Any]]: ...
    def __getitem__(self, index: int | slice) -> dict[Any, Any] | list[dict[Any, Any]]:
        if isinstance(index, slice):
            return [self[worker] for worker in range(len(self))[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"no saved state for worker {index}: {len(self)} were saved")
        if (record := self._records[index]) is None:
            return {}
        reader = self._readers.get(record["file"]) or FileReader(self._folder, record)
        reader.verify()
        return _decode(json.loads(reader.read("tree").tobytes()), reader)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Sequence):
            return NotImplemented
        return len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<saved states of {len(self)} workers>"


class _Encoder:
    """Turns a value into JSON in which every object is ``{type: content}``."""

    def __init__(self) -> None:
        self.datasets: dict[str, NDArray[Any]] = {}

    def encode(self, value: Any, path: tuple[Any, ...]) -> Any:
        if len(path) > _MAX_DEPTH:
            raise _refused(path[:3], f"it contains itself, or is over {_MAX_DEPTH} levels deep")
        if type(value) in (str, float, bool):  # most of a state, which may be long
            return value
        # A tensor can only be here if the program has imported torch.
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        if isinstance(value, np.ndarray | np.generic):
            return self._encode_numpy(value, path)
        if isinstance(value, int) and value.bit_length() > 64:
            return {"int": hex(value)}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, bytes | bytearray):
            return {"bytes": self._store(np.frombuffer(value, np.uint8))}
        if callable(getattr(value, "state_dict", None)):
            return self.encode(value.state_dict(), (*path, ...))
        if isinstance(value, Mapping):
            return {
                "dict": [
                    [self.encode(key, (*path, key)), self.encode(item, (*path, key))]
                    for key, item in value.items()
                ]
            }
        if isinstance(value, list):
            return [self.encode(item, (*path, index)) for index, item in enumerate(value)]
        for name, kind in _COLLECTIONS.items():
            if isinstance(value, kind):
                return {name: self.encode(list(value), path)}
        raise _refused(path, f"it is a {type(value).__qualname__}")

    def _encode_numpy(self, value: Any, path: tuple[Any, ...]) -> Any:
        if value.dtype.hasobject or hasattr(value, "mask"):  # numpy.ma is slow to import
            raise _refused(path, "it is a masked array or an array of Python objects")
        array = np.asarray(value)
        plain = array.dtype.kind in "iuf" and array.ndim
        data = array if plain else np.frombuffer(array.tobytes(), np.uint8)
        content = [self._store(data), dtype_to_descr(array.dtype), array.shape]
        return {"array" if isinstance(value, np.ndarray) else "scalar": self.encode(content, ())}

    def _store(self, data: NDArray[Any]) -> str:
        name = f"arrays/{len(self.datasets)}"
        self.datasets[name] = data
        return name


def _refused(path: tuple[Any, ...], reason: str) -> CheckpointError:
    entry = "".join(".state_dict()" if step is ... else f"[{step!r}]" for step in path)
    return CheckpointError(
        f"ps.state{entry} cannot be saved: {reason}; keep JSON values, bytes, arrays and objects "
        "with a state_dict() there (for a NumPy generator, its bit_generator.state)"
    )


def _decode(node: Any, reader: FileReader) -> Any:
    if isinstance(node, list):
        return [_decode(item, reader) for item in node]
    if not isinstance(node, dict):
        return node
    ((kind, encoded),) = node.items()
    content = _decode(encoded, reader)
    if kind == "int":
        return int(content, 16)
    if kind == "bytes":
        return reader.read(content).tobytes()
    if kind == "dict":
        return dict(content)
    if kind in _COLLECTIONS:
        return _COLLECTIONS[kind](content)
    name, description, shape = content
    dtype = descr_to_dtype(description)
    if dtype.hasobject:
        raise CheckpointError(f"{reader.path} describes Python objects, which mpips never saves")
    array = np.ndarray(shape, dtype, reader.read(name))
    return array[()] if kind == "scalar" else array
