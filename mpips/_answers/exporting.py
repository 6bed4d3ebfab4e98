"""Writing a saved model in the format that a file's name asks for."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpips._answers.export_tables import added_tables
from mpips._checkpoint.export import Names, export
from mpips.errors import InputError

if TYPE_CHECKING:
    from mpips._answers.model import Model

log = logging.getLogger("mpips")


def write_export(model: Model, file: Path, tables: Sequence[str], with_names: bool) -> list[str]:
    """Write some ``tables``, or with none the whole model, and return what has been written."""
    folder, suffix = model.path.parent, file.suffix.lower()
    if suffix == ".onnx":
        return _write_graph(model, file, tables)
    added = added_tables(model._trained, model._record) if model._kind else {}
    members = {**model, **{name: table for name, (table, _) in added.items()}}
    if unknown := [name for name in tables if name not in members]:
        raise InputError(f"{folder} has no table {unknown[0]!r}; it has {', '.join(members)}")
    if suffix == ".vec":
        from mpips._answers.vector_files import write_vec

        if len(set(tables)) > 1:
            raise InputError("a .vec file holds one table; export each to a file of its own")
        vectors = model._vectors(tables[0] if tables else None)
        write_vec(vectors, file, model._input_files())
        return [vectors.table.name]
    spelled: dict[str, Any] = {name: model._vectors(name).names_of for name in model._vector_tables}
    with_names |= bool(spelled) and suffix == ".parquet"
    if with_names and model._names.empty and not spelled:
        log.warning("%s has named no keys, so the names are empty", folder)
    spelled |= {name: names_of for name, (_, names_of) in added.items()}
    chosen = list(dict.fromkeys(tables or members))
    names = Names(model._names, spelled) if with_names else None
    export(model, [members[name] for name in chosen], file, names)
    return chosen


def _write_graph(model: Model, file: Path, tables: Sequence[str]) -> list[str]:
    if tables:
        raise InputError("an .onnx file holds the whole model; leave out --table")
    if not model._asked("graph_margins"):
        raise InputError(
            f"ONNX is for runs of linear, fm and deep, and {model.path.parent} is none; "
            "export its tables to .parquet or .npz"
        )
    if not find_spec("onnx"):
        raise InputError("writing .onnx needs the onnx package: pip install 'mpips[onnx]'")
    from mpips._onnx.export import write_onnx

    write_onnx(model, model._trained, model._record, file)
    return ["the graph"]
