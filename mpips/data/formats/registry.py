"""The formats by their names."""

from importlib import import_module
from typing import Any

from mpips.data.columns.columns import Columns
from mpips.data.formats.detection import detect_among
from mpips.data.tables.format import Format
from mpips.data.tables.inputs import Input, MemoryTable
from mpips.errors import InputError

# The module of each, which is imported only when it is needed, its class, and any arguments.
_FORMATS: dict[str, tuple[Any, ...]] = {
    "libsvm": ("libsvm", "Libsvm"),
    "criteo": ("criteo", "Criteo"),
    "lines": ("lines", "Lines"),
    # Users' programs have stored the keys and the subsets of this name, so it has no exact ids.
    "ratings": ("pairs", "Pairs", "rating", False, False),
    "pairs": ("pairs", "Pairs"),
    "edges": ("edges", "Edges", None, 1, False),  # with the keys and subsets of 0.2.0
    "vectors": ("vectors", "NamedVectors"),
    "documents": ("documents", "Documents"),
    **{kind: ("documents", "Documents", kind) for kind in ("prose", "text", "ldac", "uci")},
}


def settled(data: Input, format: Any) -> str | Columns | Format | None:
    """Return the format that was given, or else the one that ``data`` has; None if it is empty."""
    is_labelled = isinstance(data, MemoryTable) and (data.is_matrix or data.label)
    if format == "table" or (is_labelled and format in (None, "libsvm")):
        return Columns()
    return detect_among(data, tables=False) if format is None else format


def as_format(format: Any) -> Format:
    if isinstance(format, Format):
        return format
    if isinstance(format, Columns):
        from mpips.data.columns.features import Features

        return Features(format)
    if not isinstance(format, str) or format not in _FORMATS:
        choices = ", ".join(_FORMATS)
        raise InputError(f"the format {format!r} is unknown; give Columns(...) or one of {choices}")
    module, name, *arguments = _FORMATS[format]
    return getattr(import_module(f"mpips.data.formats.{module}"), name)(*arguments)
