"""Folders such as Delta Lake's, where a log says which of the files still belong to the table."""

import glob
import json
import os
from urllib.parse import unquote

from mpips.data.files.file import blaming
from mpips.errors import InputError

_OTHER_LOGS = {".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
_ADVICE = "whose folder may hold deleted rows; export it as plain Parquet"


class TableLogs:
    def __init__(self) -> None:
        self._live: dict[str, set[str] | None] = {}

    def keeps(self, path: str) -> bool:
        path = os.path.abspath(path)
        live = self._live_files(os.path.dirname(path)) if path.endswith(".parquet") else None
        return live is None or path in live

    def _live_files(self, folder: str) -> set[str] | None:
        """Return the files of the table that ``folder`` is part of, if it has a log."""
        if folder not in self._live:
            for pattern, kind in _OTHER_LOGS.items():
                if glob.glob(pattern, root_dir=folder):
                    raise InputError(f"{folder} is {kind} table, {_ADVICE}")
            parent, name = os.path.split(folder)
            if os.path.isdir(os.path.join(folder, "_delta_log")):
                self._live[folder] = _replay_delta_log(folder)
            else:
                is_inside = "=" in name or name == "data"
                self._live[folder] = self._live_files(parent) if is_inside else None
        return self._live[folder]


def _replay_delta_log(folder: str) -> set[str]:
    live: set[str] = set()
    commits = sorted(glob.glob(f"_delta_log/{'[0-9]' * 20}.json", root_dir=folder))
    try:
        if commits != [f"_delta_log/{number:020}.json" for number in range(len(commits) or 1)]:
            raise ValueError("its log has been cut")
        for commit in commits:
            with blaming(folder), open(os.path.join(folder, commit), "rb") as lines:
                actions = [json.loads(line) for line in lines if line.strip()]
            added = [it["add"] for it in actions if "add" in it]
            settings = [
                it["metaData"].get("configuration", {}) for it in actions if "metaData" in it
            ]
            if any(it.get("deletionVector") for it in added):
                raise ValueError("it has deletion vectors")
            if any(it.get("delta.columnMapping.mode", "none") != "none" for it in settings):
                raise ValueError("its columns are mapped")
            live -= {unquote(it["remove"]["path"]) for it in actions if "remove" in it}
            live |= {unquote(it["path"]) for it in added}
        if not all(os.path.exists(os.path.join(folder, path)) for path in live):
            raise ValueError("some of its files are elsewhere")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{folder} is a Delta Lake table that cannot be read ({error}), and {_ADVICE}"
        ) from None
    return {os.path.normpath(os.path.join(folder, path)) for path in live}
