"""Reading training data, with no MPI."""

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

__all__ = [
    "Batch",
    "Columns",
    "Files",
    "RowCounts",
    "detect_format",
    "estimate_rows",
    "hash_strings",
    "read",
    "read_ids",
    "split_words",
]
