"""Files that hold the names of keys, sorted by mixed key so that they can be merged and searched.

Workers write such files as scratch, and a checkpoint holds them merged.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpips._checkpoint.files import FileReader, FileRecord, write_file
from mpips._checkpoint.strings import Strings
from mpips._files import writing
from mpips._kernels.transport.slicing import mix
from mpips.keys import KeyRange, Keys

FILE_BYTES = 1 << 24
"""How much is gathered in memory before a file is written."""
_PART_OVERHEAD = 1024  # bytes of the Python objects around a few names


class NamesRecord(FileRecord):
    begin: int  # of the range of mixed keys
    end: int
    stored: int  # how many of the keys have a row


@dataclass(frozen=True)
class Names:
    """Mixed keys and the name of each."""

    mixed: Keys
    strings: Strings

    @staticmethod
    def merged(parts: Sequence[Names]) -> Names:
        """Return each key once, in order, with the last name that the parts give it."""
        mixed = np.concatenate([np.empty(0, np.uint64), *(part.mixed for part in parts)])
        strings = Strings.join([part.strings for part in parts])
        if (mixed[1:] > mixed[:-1]).all():
            return Names(mixed, strings)
        order = np.argsort(mixed)  # a stable sort would take several times as long
        mixed = mixed[order]
        is_first = np.ones(len(mixed), bool)
        is_first[1:] = mixed[1:] != mixed[:-1]
        firsts = np.flatnonzero(is_first)
        return Names(mixed[firsts], strings.take(np.maximum.reduceat(order, firsts)))

    def take(self, indices: NDArray[np.int64]) -> Names:
        return Names(self.mixed[indices], self.strings.take(indices))


class NamesFile(NamedTuple):
    folder: Path
    record: NamesRecord

    @property
    def range(self) -> KeyRange:
        return KeyRange(self.record["begin"], self.record["end"])

    @property
    def has_waiting_names(self) -> bool:
        """Whether some of its keys have no row."""
        return self.record["stored"] < self.record["datasets"]["mixed_keys"]["shape"][0]

    def read(self, wanted: KeyRange) -> Names:
        """Return the names whose mixed keys are in ``wanted``."""
        reader = FileReader(self.folder, self.record)
        found = wanted.find(reader.map("mixed_keys"))
        first, count = found.start, found.stop - found.start
        mixed = reader.read_into("mixed_keys", first, np.empty(count, np.uint64))
        offsets = reader.read_into("offsets", first, np.empty(count + 1, np.int64))
        start = int(offsets[0])
        text = reader.read_into("text", start, np.empty(offsets[-1] - start, np.uint8))
        return Names(mixed, Strings(offsets - start, text))

    def delete(self) -> None:
        with writing(self.folder):
            (self.folder / self.record["file"]).unlink(missing_ok=True)


class NamesWriter:
    """Gathers names, and writes them as a sorted file whenever there are enough.

    ``is_stored`` tells which of some mixed keys have a row; scratch files do without it.
    """

    def __init__(
        self,
        folder: Path,
        prefix: str,
        is_stored: Callable[[Keys], NDArray[np.bool_]] | None = None,
    ) -> None:
        self._folder, self._prefix, self._is_stored = folder, prefix, is_stored
        self._parts: list[Names] = []
        self._bytes = self._files_made = 0
        self.files: list[NamesFile] = []
        """Those written so far, oldest first."""

    def add(self, names: Names) -> None:
        if len(names.mixed):
            self._parts.append(names)
            self._bytes += 16 * len(names.mixed) + len(names.strings.text) + _PART_OVERHEAD
        if self._bytes >= FILE_BYTES:
            self.flush()

    def flush(self) -> None:
        """Write what has been gathered. If that fails, it is kept for the next try."""
        if not self._parts:
            return
        names = Names.merged(self._parts)
        self._parts = [names]
        mixed, strings = names.mixed, names.strings
        datasets: dict[str, NDArray[Any]] = {
            "mixed_keys": mixed,
            "offsets": strings.offsets,
            "text": strings.text,
        }
        if self._is_stored:
            datasets["stored"] = self._is_stored(mixed).view(np.uint8)
        written = write_file(self._folder / f"{self._prefix}-{self._files_made:05d}.h5", datasets)
        record: NamesRecord = {
            **written,
            "begin": int(mixed[0]),
            "end": int(mixed[-1]) + 1,
            "stored": int(np.count_nonzero(datasets.get("stored", 0))),
        }
        self.files.append(NamesFile(self._folder, record))
        self._parts, self._bytes, self._files_made = [], 0, self._files_made + 1


class SavedNames:
    """The names in a checkpoint. They stay on disk; a file is verified when it is first read.

    The files of an incremental checkpoint cannot say which keys have a row, so ``has_row`` does.
    """

    def __init__(
        self,
        readers: Mapping[str, FileReader],
        records: Sequence[NamesRecord],
        has_row: Callable[[Keys], NDArray[np.bool_]] | None = None,
    ) -> None:
        self._has_row = has_row
        self._files = [_SavedFile(readers[record["file"]]) for record in records]
        self.empty = not any(has_row or record["stored"] for record in records)
        self._ranges = [KeyRange(record["begin"], record["end"]) for record in records]

    def look_up(self, keys: Keys) -> tuple[Strings, NDArray[np.bool_]]:
        """Return a string for each of some flat ``keys``, and whether that is its name."""
        mixed = mix(keys)
        order = np.argsort(mixed)
        mixed = mixed[order]
        parts, count = [Strings.of([""])], 1
        sources = np.zeros(len(keys), np.int64)  # of each key's string, among the parts
        for file, held in zip(self._files, self._ranges, strict=True):
            inside = held.find(mixed)
            if inside.start < inside.stop:
                strings, named = file.look_up(mixed[inside], stored_only=not self._has_row)
                sources[order[inside][named]] = np.arange(count, count + len(strings))
                parts.append(strings)
                count += len(strings)
        if self._has_row and self._files:
            sources *= self._has_row(np.ascontiguousarray(keys))
        return Strings.join(parts).take(sources), sources > 0


class _SavedFile:
    def __init__(self, reader: FileReader) -> None:
        self._reader = reader

    @cached_property
    def _contents(self) -> tuple[Names, NDArray[np.bool_]]:
        reader = self._reader
        reader.verify()
        strings = Strings(np.asarray(reader.map("offsets"), np.int64), reader.map("text"))
        mixed = np.asarray(reader.map("mixed_keys"), np.uint64)
        return Names(mixed, strings), reader.map("stored").view(np.bool_)

    def look_up(self, mixed: Keys, stored_only: bool) -> tuple[Strings, NDArray[np.bool_]]:
        """Return the names of some mixed keys within the file's range, and which have one."""
        names, stored = self._contents
        places = names.mixed.searchsorted(mixed)
        named = (names.mixed[places] == mixed) & (stored[places] | (not stored_only))
        return names.strings.take(places[named]), named
