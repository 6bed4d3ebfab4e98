"""Writing a saved model in the format that a file's name asks for."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from mpips._answers.export_tables import added_tables
from mpips._checkpoint.export import Names, export
from mpips._files import output_file
from mpips.data.formats.vectors import as_words, escaped
from mpips.data.tables.arrow import array_of, pa, pc, scalar_of
from mpips.errors import InputError
from mpips.training import Vectors

log = logging.getLogger("mpips")

_BLOCK_NUMBERS = 1 << 20


def write_export(model: Any, file: Path, tables: Sequence[str], with_names: bool) -> list[str]:
    """Write some ``tables``, or with none the whole model, and return what has been written."""
    folder, suffix = model.path.parent, file.suffix.lower()
    if suffix == ".onnx":
        return _write_graph(model, file, tables)
    added = added_tables(model._trained, model._record) if model._kind else {}
    members = {**model, **{name: table for name, (table, _) in added.items()}}
    if unknown := [name for name in tables if name not in members]:
        raise InputError(f"{folder} has no table {unknown[0]!r}; it has {', '.join(members)}")
    if suffix == ".vec":
        if len(set(tables)) > 1:
            raise InputError("a .vec file holds one table; export each to a file of its own")
        return _write_vec(model._vectors(tables[0] if tables else None), file, model._input_files())
    spelled = {name: model._vectors(name).names_of for name in model._asked("vector_tables") or ()}
    with_names |= bool(spelled) and suffix == ".parquet"
    if with_names and model._names.empty and not spelled:
        log.warning("%s has named no keys, so the names are empty", folder)
    spelled |= {name: names_of for name, (_, names_of) in added.items()}
    chosen = list(dict.fromkeys(tables or members))
    names = Names(model._names, spelled) if with_names else None
    export(model, [members[name] for name in chosen], file, names)
    return chosen


def _write_graph(model: Any, file: Path, tables: Sequence[str]) -> list[str]:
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


def _write_vec(vectors: Vectors, path: Path, inputs: list[str]) -> list[str]:
    """Write word2vec's text: the count and the dimension, then each name with its numbers."""
    step, changed = max(1, _BLOCK_NUMBERS // vectors.table.dim), 0
    with output_file(path, inputs) as partial, partial.open("wb") as file:
        file.write(b"%d %d\n" % (len(vectors.table), vectors.dim))
        for keys, rows in vectors.table.scan():
            for start in range(0, len(keys), step):
                words, count = _words(vectors, vectors.names_of(keys[start : start + step]))
                file.write(_lines(words, vectors.of(rows[start : start + step])))
                changed += count
    if changed:
        log.info("%d names have _ or %%20 in place of blanks, as the format needs", changed)
    return [vectors.table.name]


def _words(vectors: Vectors, names: Any) -> tuple[Any, int]:
    """Return a word for each name that no other row's name equals, and how many differ from it."""

    def is_taken(words: Any) -> Any:
        is_stored = array_of(vectors.is_stored(vectors.keys_of(words)))
        return pc.and_(is_stored, pc.not_equal(words, names))

    words = as_words(names)
    if changed := pc.not_equal(words, names).true_count:
        words = pc.if_else(is_taken(words), escaped(names), words)
        if len(taken := words.filter(is_taken(words))):
            raise InputError(
                f"{taken[0].as_py()!r} and another name would be the same in a .vec file, which "
                "cannot hold blanks; export to .parquet"
            )
    return words, changed


def _lines(words: Any, rows: Any) -> Any:
    count, dim = rows.shape
    numbers = array_of(rows.ravel().astype(np.result_type(rows, np.float32))).cast(words.type)
    lists = pa.LargeListArray.from_arrays(array_of(np.arange(count + 1) * dim), numbers)
    blank, end, nothing = (scalar_of(text, words.type) for text in (" ", "\n", ""))
    parts = words, blank, pc.binary_join(lists, blank), end
    _, offsets, text = pc.binary_join_element_wise(*parts, nothing).buffers()
    return text[: np.frombuffer(offsets, np.int64)[count]]
