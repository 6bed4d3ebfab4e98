"""What a format must give in order to be read by ``mpips.data.read`` and ``ps.dataset``."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips.data.files.blocks import Block
from mpips.data.tables.dialect import Hints
from mpips.data.tables.inputs import Input
from mpips.data.tables.names import is_row_index
from mpips.data.tables.records import Part, Places, Records
from mpips.data.tables.table import Table

# What turns a file's blocks of valid UTF-8 into rows, and how many lines stand above the first.
Parser: TypeAlias = tuple[Callable[[Block], Any], int]


class Format:
    labelled = True
    """Whether its labels are read from the input, which may then be sorted by them."""
    by_identity = False
    """Whether a subset is drawn by the rows' ``identities``, and not by their numbers."""

    @property
    def name(self) -> str:
        """What checkpoints call it."""
        raise NotImplementedError

    def prepare(self, data: Input, ps: Any, skip_bad_lines: bool) -> "Format":
        """Return the format to read ``data`` with. Collective, unless ``ps`` is None."""
        return self

    def identities(self, batch: Any) -> NDArray[np.uint64]:
        """Return a number for each row, the same for those that a subset must not part."""
        raise NotImplementedError


class LineFormat(Format):
    """Text with a row on each line."""

    def parser(self, head: Block, name_keys: Any) -> Parser:
        """Return that of the file that starts with ``head``. It tells a block of its bad lines."""
        raise NotImplementedError


class Encoder:
    """Turns the records of one table into batches."""

    def columns(self, part: Part) -> Places:
        """Return the columns to be read of a part, or raise an ``InputError``."""
        raise NotImplementedError

    def encode(self, records: Records) -> Any:
        """Return a ``Batch``, or anything with a length whose slices are batches."""
        raise NotImplementedError

    def encode_text(self, text: bytes, part: Any, places: Places) -> Any:
        """Return the batch of lines that are plain enough for one pass, or else None."""

    def store(self, capacity: int) -> Any:
        """Return room to ``add`` records to and ``take`` batches from, if that is more compact."""


class TableFormat(Format):
    """Delimited text, Parquet, or a table in memory."""

    cut_at_lines = False
    """Whether to share out text by its bytes, which saves counting the rows."""

    @property
    def hints(self) -> Hints:
        """What this format knows that helps to find the header and the separator."""
        return Hints()

    @property
    def row_bytes(self) -> int:
        """About what a row takes in memory. Checkpoints depend on it."""
        return 32

    def encoder(self, table: Table, name_keys: Any) -> Encoder:
        """Return what turns the records of ``table`` into batches."""
        raise NotImplementedError

    def unused_columns(self, data: Any) -> list[str]:
        table = Table(data, self.hints)
        used, names = self.encoder(table, None).columns(table.first_part), table.first_part.names
        return [n for at, n in enumerate(names) if not (at in used.values() or is_row_index(n))]

    def digest(self) -> str | None:
        """Return a checksum of any choices that decide the keys."""
        return None

    def is_sorted(self, rows: int) -> bool:
        """Say whether a table of so many rows may be sorted by its labels."""
        return True
