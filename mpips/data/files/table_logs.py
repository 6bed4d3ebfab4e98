"""Folders such as Delta Lake's, where a log says which of the files still belong to the table."""

import glob
import json
import os
from functools import cache
from urllib.parse import unquote

from mpips.data.files.file import blaming
from mpips.errors import InputError

_OTHER_LOGS = {".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
_ADVICE = "whose folder may hold deleted rows; export it as plain Parquet"


def without_removed(paths: list[str]) -> list[str]:
    """Return the paths but for the Parquet files that the log of their table does not list."""

    @cache
    def listed(folder: str) -> set[str] | None:
        for pattern, kind in _OTHER_LOGS.items():
            if glob.glob(pattern, root_dir=folder):
                raise InputError(f"{folder} is {kind} table, {_ADVICE}")
        if os.path.isdir(os.path.join(folder, "_delta_log")):
            return _replay_delta_log(folder)
        parent, name = os.path.split(folder)
        return listed(parent) if "=" in name or name == "data" else None

    def is_kept(path: str) -> bool:
        live = listed(os.path.dirname(path)) if path.endswith(".parquet") else None
        return live is None or path in live

    return [path for path in paths if is_kept(os.path.abspath(path))]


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
            if any(it.get("deletionVector") for it in added):
                raise ValueError("it has deletion vectors")
            for settings in (it.get("metaData", {}).get("configuration", {}) for it in actions):
                if settings.get("delta.columnMapping.mode", "none") != "none":
                    raise ValueError("its columns are mapped")
            live -= {unquote(it["remove"]["path"]) for it in actions if "remove" in it}
            live |= {unquote(it["path"]) for it in added}
        if not all(os.path.exists(os.path.join(folder, path)) for path in live):
            raise ValueError("some of its files are elsewhere")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        problem = f"is a Delta Lake table that cannot be read ({error})"
        raise InputError(f"{folder} {problem}, and {_ADVICE}") from None
    return {os.path.normpath(os.path.join(folder, path)) for path in live}
