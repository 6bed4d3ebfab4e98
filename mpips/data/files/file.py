"""One input file, and what the user has said of its text."""

import codecs
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from mpips.errors import InputError

# How the files of each kind begin. pzstd starts with a frame to skip.
_STARTS = {
    "gz": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9]",
    "xz": rb"\xfd7zXZ\0",
    "zst": rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18",
    "parquet": rb"PAR1\x15",
}
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


class TextOptions(NamedTuple):
    """What overrules the reader. None leaves the choice to it, and for the encoding means UTF-8."""

    separator: str | None = None
    header: bool | None = None
    encoding: str | None = None

    @classmethod
    def checked(cls, separator: Any, header: Any, encoding: Any) -> "TextOptions":
        if separator is not None:
            separator = _SEPARATOR_NAMES.get(str(separator).lower(), str(separator))
            if not separator or re.search(r'["\r\n\0\\]', separator):
                raise InputError(f"{separator!r} cannot be a separator; give one such as ; or tab")
        if not isinstance(header, bool | None):
            raise InputError(f"the header is {header!r}; give True or False")
        if encoding is not None:
            try:
                "".encode(encoding := codecs.lookup(encoding).name)
            except (LookupError, TypeError, ValueError):
                advice = "give one such as cp1252 or utf-16"
                raise InputError(f"the encoding {encoding!r} is unknown; {advice}") from None
        return cls(separator, header, None if encoding in ("utf-8", "utf-8-sig") else encoding)


@dataclass(frozen=True)
class File:
    path: str
    size: int
    kind: str  # "plain", "pipe", "parquet", "memory", or a compression such as "gz"
    options: TextOptions = TextOptions()  # noqa: RUF009
    version: tuple[int, ...] = ()
    peeked: list[Any] = field(default_factory=list, compare=False, repr=False)
    """Of a pipe whose first block has been looked at: that block, and the rest."""

    @property
    def seekable(self) -> bool:
        """Whether its text can be read from any byte at no cost."""
        return self.kind == "plain" and not self.options.encoding

    @property
    def is_text(self) -> bool:
        return self.kind not in ("parquet", "memory")

    @property
    def partitions(self) -> dict[str, str]:
        """The folders such as ``country=DE`` on its path, which Spark and Hive mean as columns."""
        found = re.findall(r"(?:^|/)([^/=]+)=([^/]*)(?=/)", self.path)
        return {name: unquote(it).replace("__HIVE_DEFAULT_PARTITION__", "") for name, it in found}

    @property
    def suffixes(self) -> set[str]:
        return set(os.path.basename(self.path).lower().split(".")[1:])

    def check_unchanged(self) -> None:
        if self.kind not in ("pipe", "memory") and (size := version_of(self.path)[2]) != self.size:
            raise InputError(
                f"{self.path} changed from {self.size} to {size} bytes while the job was reading "
                "it; train on files that are complete"
            )


def examine(path: str, options: TextOptions) -> File:
    """Tell a file's kind from its first bytes."""
    version = version_of(path)
    with blaming(path):
        if not stat.S_ISREG(os.stat(path).st_mode):
            return File(path, 0, "pipe", options, version)
        with open(path, "rb", buffering=0) as file:
            start = file.read(256)
    kind, suffix = kind_of(start), path.rpartition(".")[2].lower()
    is_broken = 0 < len(start) < 6 or re.search(rb"[\0-\x08]", start)
    if kind == "plain" and suffix in _STARTS and is_broken:
        kind = suffix  # cut or damaged inside its first bytes
    return File(path, version[2], kind, options, version)


def kind_of(start: bytes) -> str:
    return next((kind for kind, magic in _STARTS.items() if re.match(magic, start)), "plain")


def refuse_pipes(files: Iterable[File]) -> None:
    for path in (file.path for file in files if file.kind == "pipe"):
        problem = "is a pipe or a device, which cannot be shared out; save it as a file"
        raise InputError(f"{path} {problem}")


def version_of(path: str) -> tuple[int, ...]:
    """Return a file's device, inode and size, and then its times, which a write changes."""
    with blaming(path):
        status = os.stat(path)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Turn the system's errors into an ``InputError`` that names ``path``."""
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
