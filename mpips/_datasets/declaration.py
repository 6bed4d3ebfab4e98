"""What a worker makes of the arguments of ``ps.dataset``."""

import json
import operator
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from mpips._datasets.chunks import ByteChunkLoader, ChunkLoader, RowChunkLoader
from mpips._datasets.layout import InputStream
from mpips._datasets.sorted_input import sizes_if_sorted
from mpips.data._reader import check_batch_size
from mpips.data._sources import RowSource, open_source
from mpips.data._subsets import Subset, as_subset
from mpips.data.columns.hashing import NameKeys
from mpips.data.files.checksums import fingerprints, whole_checksums
from mpips.data.files.file import refuse_pipes
from mpips.data.files.finding import Files
from mpips.data.files.together import all_are_running
from mpips.data.tables.format import TableFormat
from mpips.data.tables.inputs import as_input


class Declaration:
    """Collective, unless ``ps`` is None."""

    description: dict[str, Any]
    """Plain values for the scheduler, which a worker that ``is_first`` sends."""
    signature: dict[str, Any]
    """The same in brief, which must be equal on all workers."""
    open_chunks: Callable[[Sequence[InputStream], int], ChunkLoader]
    """Takes the streams, and the bytes of parsed rows that may be kept."""

    def __init__(
        self,
        paths: Any,
        ps: Any = None,
        name_keys: NameKeys | None = None,
        *,
        format: Any = None,
        batch_size: int = 1024,
        shuffle: bool = True,
        skip_bad_lines: bool = False,
        cache: bool = True,
        subset: Subset | None = None,
        exact: bool = False,
    ) -> None:
        check_batch_size(batch_size)
        data, subset = as_input(paths), as_subset(subset)
        ps = ps if ps and all_are_running(ps) else None
        self.is_first = ps is None or ps.rank == 0
        refuse_pipes(data.find(ps))
        if isinstance(data, Files):
            data = data._absolute()  # the program may change its folder later
        options = format, skip_bad_lines, subset, name_keys
        self.format, source = open_source(data, *options, ps, exact)
        self.dialect, files = source.dialect, source.files
        self.description = described = {
            "batch_size": operator.index(batch_size),
            "shuffle": bool(shuffle),
            "skip_bad_lines": bool(skip_bad_lines),
            "cache": bool(cache),
            "subset": subset and list(subset),
            "by_identity": bool(subset and source.format.by_identity) or None,
            "format": self.format and source.format.name,
        }
        if isinstance(source, RowSource):
            assert isinstance(source.format, TableFormat)
            rows = source.table.count(ps)
            described["columns"] = source.format.digest()
            described["table"] = {
                "rows": rows,
                "row_bytes": source.format.row_bytes,
                "is_sorted": source.format.is_sorted(rows),
                "seekable": source.table.seekable,
            }
            self.open_chunks = partial(RowChunkLoader, source)
        else:
            if shuffle and (sizes := sizes_if_sorted(source, ps)):
                described["text_sizes"] = sizes
            self.open_chunks = partial(ByteChunkLoader, source)
        if isinstance(data, Files):
            marks = zip(files, fingerprints(files, ps), strict=True)
            described["files"] = [[it.path, it.size, it.kind, mark] for it, mark in marks]
            described["checksums"] = whole_checksums(files, ps)
            described |= data.options._asdict()
        else:
            size = len(data) if isinstance(source, RowSource) else files[0].size
            described["files"] = [[str(data), size, "memory", data.digest]]
        self.signature = dict(described)
        listing = [self.signature.pop(part, None) for part in ("files", "checksums", "text_sizes")]
        checksum = zlib.crc32(json.dumps([getattr(data, "paths", ()), *listing]).encode())
        self.signature["files"] = f"{len(files)} with checksum {checksum:08x}"
