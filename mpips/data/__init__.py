"""Reading training data, with no MPI."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from mpips.data._estimate import estimate_rows
from mpips.data._reader import read
from mpips.data.columns.batch import Batch
from mpips.data.columns.columns import Columns
from mpips.data.columns.hashing import hash_strings
from mpips.data.columns.ids import read_ids
from mpips.data.columns.words import split_words
from mpips.data.files.counts import RowCounts
from mpips.data.files.finding import Files
from mpips.data.formats.detection import detect_format

if TYPE_CHECKING:
    from mpips.data.formats.documents import Documents
    from mpips.data.formats.edges import Edges
    from mpips.data.formats.id_rows import KnownIds
    from mpips.data.formats.names import read_names
    from mpips.data.formats.pairs import Pairs

__all__ = [
    "Batch",
    "Columns",
    "Documents",
    "Edges",
    "Files",
    "KnownIds",
    "Pairs",
    "RowCounts",
    "detect_format",
    "estimate_rows",
    "hash_strings",
    "read",
    "read_ids",
    "read_names",
    "split_words",
]


def __getattr__(name: str) -> Any:
    """Formats are imported only when they are needed."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"KnownIds": "id_rows", "read_names": "names"}.get(name, name.lower())
    return resolve_name(f"{__name__}.formats.{module}:{name}")
