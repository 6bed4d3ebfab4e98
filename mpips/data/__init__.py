"""Reading training data, with no MPI."""

from mpips.data._columns import Columns
from mpips.data._reader import read
from mpips.data.columns.batch import Batch
from mpips.data.columns.hashing import hash_strings
from mpips.data.columns.ids import read_ids
from mpips.data.columns.words import split_words

__all__ = ["Batch", "Columns", "hash_strings", "read", "read_ids", "split_words"]
