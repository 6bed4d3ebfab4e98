"""The one rule for finding the files that a user names, in folders and by globs alike."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, TypeAlias

from mpips._files import is_run_file
from mpips.data.files.file import File, TextOptions, blaming, examine
from mpips.data.files.table_logs import without_removed
from mpips.data.files.together import all_have, share_out
from mpips.errors import InputError

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_HIDDEN = re.compile(r"\.|_[^=]*$")
# What Spark and its kin leave beside their data, and a shell's * then names.
_MARKER = re.compile(r"_(temporary|SUCCESS|\w*metadata|delta_log|started_\d+|committed_\w+)")


class Files:
    """Files, folders and globs, with what overrules the reader's view of their text.

    It may be given wherever paths may. The ``separator`` is any text, or "tab" or "space";
    ``header`` says whether the first row names the columns; ``encoding`` is such as "cp1252".
    """

    def __init__(
        self,
        paths: Paths,
        *,
        separator: str | None = None,
        header: bool | None = None,
        encoding: str | None = None,
    ) -> None:
        given = [paths] if isinstance(paths, str | os.PathLike) else paths
        self.paths = tuple(os.fspath(path) for path in given)
        self.options = TextOptions.checked(separator, header, encoding)
        self._found: list[File] | None = None
        if not self.paths:
            raise InputError("no input was given; name a file, a folder or a glob")

    def __str__(self) -> str:
        return ", ".join(self.paths[:3]) + ", ..." * (len(self.paths) > 3)

    def find(self, ps: Any = None) -> list[File]:
        """Return the files, in order. They are looked for only once.

        With ``ps`` it is collective: one worker lists, and each opens a few.
        """
        if not all_have(ps, self._found is not None) or self._found is None:
            (paths,) = share_out(ps, _search, [self.paths])
            found = share_out(ps, partial(examine, options=self.options), paths)
            self._found = found if self._found is None else self._found
        return self._found

    def without(self, other: "Files") -> "Files":
        """Return these files but for those of ``other``, under any name. None may be left."""
        inodes = {file.version[:2] for file in other.find()}
        return self._with(_found=[it for it in self.find() if it.version[:2] not in inodes])

    def _absolute(self) -> "Files":
        found = [replace(file, path=os.path.abspath(file.path)) for file in self.find()]
        return self._with(_found=found, paths=tuple(map(os.path.abspath, self.paths)))

    def _with_options(self, options: TextOptions) -> "Files":
        found = self._found and [replace(file, options=options) for file in self._found]
        return self._with(_found=found, options=options)

    def _with(self, **changes: Any) -> "Files":
        vars(changed := copy(self)).update(changes)
        return changed


def _search(names: tuple[str, ...]) -> list[str]:
    """Pass over hidden names, a run's own files, and files that a table's log has removed."""
    if len(names) == 1 and os.path.exists(names[0]) and not os.path.isdir(names[0]):
        return [names[0]]
    # Several names may be all that a shell's * matched.
    wanted = [name for name in names if len(names) == 1 or not _is_by_product(name)]
    if not (found := without_removed([path for name in wanted for path in _expand(name)])):
        raise InputError(f"{names[0]} holds no data files")
    return found


def _expand(name: str) -> list[str]:
    matches = [name] if os.path.exists(name) else list(_glob(os.path.expanduser(name)))
    if not matches:
        problem = "matches no file" if glob.escape(name) != name else "does not exist"
        raise InputError(f"{name} {problem} (the current folder is {os.getcwd()})")
    # `**` matches both a folder and the files in it.
    found = list(dict.fromkeys(path for match in matches for path in _walk(match)))
    if not found:
        raise InputError(f"{name} holds no data files")
    return found


def _glob(pattern: str) -> Iterator[str]:
    """Yield the matches that a walk would come to, and any hidden names that are spelled out."""
    parts = [part for part in pattern.split("/") if part]
    fixed = next((at for at, part in enumerate(parts) if glob.escape(part) != part), len(parts))
    spelled_out = [part for part in parts[fixed:] if part.startswith((".", "_"))]
    for match in sorted(glob.glob(pattern, recursive=True)):
        path = match.rstrip("/")
        for _ in range(len([part for part in path.split("/") if part]) - fixed):
            path, name = os.path.split(path)
            if not (_is_data(path, name) or any(fnmatchcase(name, it) for it in spelled_out)):
                break
        else:
            yield match


def _walk(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        return iter([path])
    with blaming(path):
        names = sorted(name for name in os.listdir(path) if _is_data(path, name))
    return (found for name in names for found in _walk(os.path.join(path, name)))


def _is_data(folder: str, name: str) -> bool:
    return not _HIDDEN.match(name) and not is_run_file(os.path.join(folder, name))


def _is_by_product(path: str) -> bool:
    """Say whether this is a marker, a run's file, or a folder of nothing but a run's files."""
    if _MARKER.fullmatch(os.path.basename(path := path.rstrip("/"))) or is_run_file(path):
        return True
    if not os.path.isdir(path) or next(_walk(path), None):
        return False
    return any(is_run_file(os.path.join(path, name)) for name in os.listdir(path))
