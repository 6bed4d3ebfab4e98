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

from mpips._run_files import made_by_a_run
from mpips.data.files.file import File, TextOptions, blaming, examine
from mpips.data.files.table_logs import TableLogs
from mpips.data.files.together import share_out
from mpips.errors import InputError

Paths: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_HIDDEN = re.compile(r"\.|_[^=]*$")
# What Spark and its kin leave beside their data, and a shell's * then names.
_MARKER = re.compile(r"_(temporary|SUCCESS|\w*metadata|delta_log|started_\d+|committed_\w+)")


class Files:
    """Files, folders and globs, with what overrules the reader's view of their text.

    It may be given wherever paths may. The ``separator`` is any text, or "tab" or "space";
    ``header`` says whether the first row names the columns; ``encoding`` is a name such as "cp1252".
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

        With ``ps`` that first time is collective: one worker lists, and each opens a few.
        """
        if self._found is None:
            (paths,) = share_out(ps, _Search().run, [self.paths])
            self._found = share_out(ps, partial(examine, options=self.options), paths)
        return self._found

    def without(self, other: "Files") -> "Files":
        """Return these files but for those of ``other``, under any name. None may be left."""
        inodes = {file.version[:2] for file in other.find()}
        return self._holding(file for file in self.find() if file.version[:2] not in inodes)

    def _absolute(self) -> "Files":
        return self._holding(replace(it, path=os.path.abspath(it.path)) for it in self.find())

    def _with_options(self, options: TextOptions) -> "Files":
        changed = copy(self)
        changed.options = options
        changed._found = self._found and [replace(it, options=options) for it in self._found]
        return changed

    def _holding(self, files: Iterable[File]) -> "Files":
        changed = copy(self)
        changed._found = list(files)
        return changed


class _Search:
    """Passes over hidden names, a run's own files, and files that a table's log has removed."""

    def __init__(self) -> None:
        self._listings: dict[str, tuple[list[str], set[str]]] = {}
        self._logs = TableLogs()

    def run(self, names: tuple[str, ...]) -> list[str]:
        if len(names) == 1 and os.path.exists(names[0]) and not os.path.isdir(names[0]):
            return [names[0]]
        # Several names may be all that a shell's * matched.
        wanted = [name for name in names if len(names) == 1 or not self._is_by_product(name)]
        found = list(filter(self._logs.keeps, (it for name in wanted for it in self._expand(name))))
        if not found:
            raise InputError(f"{names[0]} holds no data files")
        return found

    def _expand(self, name: str) -> list[str]:
        matches = [name] if os.path.exists(name) else list(self._glob(os.path.expanduser(name)))
        if not matches:
            problem = "matches no file" if glob.escape(name) != name else "does not exist"
            raise InputError(f"{name} {problem} (the current folder is {os.getcwd()})")
        # `**` matches both a folder and the files in it.
        found = list(dict.fromkeys(path for match in matches for path in self._walk(match)))
        if not found:
            raise InputError(f"{name} holds no data files")
        return found

    def _glob(self, pattern: str) -> Iterator[str]:
        parts = [part for part in pattern.split("/") if part]
        fixed = next((at for at, it in enumerate(parts) if glob.escape(it) != it), len(parts))
        spelled_out = [part for part in parts[fixed:] if part.startswith((".", "_"))]
        for match in sorted(glob.glob(pattern, recursive=True)):
            path = match.rstrip("/")
            for _ in range(len([part for part in path.split("/") if part]) - fixed):
                path, name = os.path.split(path)
                is_asked_for = any(fnmatchcase(name, part) for part in spelled_out)
                if not (is_asked_for or self._is_data(path, name)):
                    break
            else:
                yield match

    def _walk(self, path: str) -> Iterator[str]:
        if not os.path.isdir(path):
            yield path
            return
        for name in self._listing(path)[0]:
            if self._is_data(path, name):
                yield from self._walk(os.path.join(path, name))

    def _is_data(self, folder: str, name: str) -> bool:
        return not _HIDDEN.match(name) and not self._is_a_runs(folder, name)

    def _is_by_product(self, path: str) -> bool:
        folder, name = os.path.split(path.rstrip("/"))
        is_listed = os.path.exists(path) and os.access(folder or ".", os.R_OK)
        return is_listed and bool(_MARKER.fullmatch(name) or self._is_a_runs(folder, name))

    def _is_a_runs(self, folder: str, name: str) -> bool:
        """Say whether a run made this, or it is a folder that holds nothing else."""
        if name in self._listing(folder)[1]:
            return True
        if not os.path.isdir(path := os.path.join(folder, name)):
            return False
        names, made = self._listing(path)
        return bool(made) and all(name in made or _HIDDEN.match(name) for name in names)

    def _listing(self, folder: str) -> tuple[list[str], set[str]]:
        """Return a folder's sorted names, and those of them that a run made."""
        if folder not in self._listings:
            with blaming(folder):
                names = sorted(os.listdir(folder or "."))
            self._listings[folder] = names, made_by_a_run(folder or ".", names)
        return self._listings[folder]
