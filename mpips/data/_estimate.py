"""The count of rows, at a cost that does not grow with the input."""

from typing import Any

from mpips.data.files.blocks import read_blocks
from mpips.data.files.file import File, refuse_pipes
from mpips.data.files.streams import text_size
from mpips.data.formats.detection import as_format, detect_format, settled
from mpips.data.tables.delimited import DelimitedPart
from mpips.data.tables.dialect import Hints
from mpips.data.tables.inputs import MemoryTable, as_input
from mpips.data.tables.typed import ParquetPart

_SAMPLED_BYTES = 8 << 20  # both of the text whose rows are counted, and of what is decompressed
_SAMPLED_FILES = 32


def estimate_rows(data: Any, format: Any = None) -> int:
    """Return about how many rows ``data`` has, whether or not it is compressed.

    The count is exact for a table in memory, and for up to 32 files of Parquet or of 8 MiB of text
    in all. Otherwise it is scaled up from their starts, and has two significant digits.
    """
    if isinstance(data := as_input(data), MemoryTable):
        return len(data)
    refuse_pipes(data.find())
    format = as_format(settled(data, format or detect_format(data) or "libsvm"))
    files = [file for file in data.find() if file.size]
    sampled = files[:: -(-len(files) // _SAMPLED_FILES) or 1]
    rows, room, is_exact = 0.0, _SAMPLED_BYTES, sampled == files
    for done, file in enumerate(sampled):
        limit = max(room // (len(sampled) - done), 1)
        size, counted = _count_start(file, getattr(format, "hints", None), limit)
        whole = text_size(file, limit) if size >= limit else size
        rows += counted * (whole / size if size else 1)
        room, is_exact = room - size, is_exact and whole <= size
    if is_exact:
        return round(rows)
    rows *= sum(file.size for file in files) / sum(file.size for file in sampled)
    return int(float(f"{rows:.1e}"))


def _count_start(file: File, hints: Hints | None, limit: int) -> tuple[int, int]:
    """Return a count of bytes of text, up to about ``limit``, and the rows in them."""
    if not file.is_text:
        return 0, ParquetPart(file).rows
    if hints:
        marks = DelimitedPart(file, hints).count(0, limit)[0].tolist()
        return (marks[-1][0], marks[-1][1]) if marks else (0, 0)
    blocks = [(it.end, int(it.filled().sum())) for it in read_blocks(file, 0, limit)]
    return blocks[-1][0] if blocks else 0, sum(rows for _, rows in blocks)
