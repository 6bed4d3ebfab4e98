"""Checkpoints on disk: see docs/internals/checkpoint-format.md. Nothing here uses MPI."""

from mpips._checkpoint.files import DamagedError
from mpips._checkpoint.folder import Folder, check_tag
from mpips._checkpoint.manifest import Manifest
from mpips._checkpoint.model import SavedArray, SavedModel, SavedTable, load, open_model
from mpips._checkpoint.name_merging import write_names
from mpips._checkpoint.names import NamesFile
from mpips._checkpoint.shards import ArrayPart, TablePart, write_shard
from mpips._checkpoint.snapshot import Snapshot
from mpips._checkpoint.states import States, write_state

__all__ = [
    "ArrayPart",
    "DamagedError",
    "Folder",
    "Manifest",
    "NamesFile",
    "SavedArray",
    "SavedModel",
    "SavedTable",
    "Snapshot",
    "States",
    "TablePart",
    "check_tag",
    "load",
    "open_model",
    "write_names",
    "write_shard",
    "write_state",
]
