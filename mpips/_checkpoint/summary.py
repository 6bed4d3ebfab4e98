"""Describes a checkpoint folder in JSON values."""

from pathlib import Path
from typing import Any

from mpips._checkpoint.files import DamagedError, FileReader
from mpips._checkpoint.folder import holder_of
from mpips._checkpoint.layers import stored_rows
from mpips._checkpoint.listing import list_candidates, list_tags, locate, split_link
from mpips._checkpoint.snapshot import Snapshot


def summarise(folder: Path, tag: str | None, verify: bool) -> dict[str, Any]:
    """Return every checkpoint's condition, and the contents of the one that ``load`` opens."""
    chosen = locate(folder, tag)
    folder = split_link(folder)[0]
    tags, _ = list_tags(folder)
    summary: dict[str, Any] = {}
    checkpoints = []
    for path in dict.fromkeys([*list_candidates(folder), *tags.values(), chosen]):
        entry: dict[str, Any] = {
            "name": path.name,
            "tags": [name for name, target in tags.items() if target == path],
            "verified": False,
            "error": None,
        }
        try:
            snapshot = Snapshot.open(path)
            manifest = snapshot.manifest
            if path == chosen:
                summary = _contents(snapshot)
            size = sum(record["size"] for record in manifest.files if not holder_of(record))
            entry |= {key: getattr(manifest, key) for key in ("clock", "created", "reason")}
            entry["bytes"] = size
            entry["needs"] = sorted(filter(None, set(map(holder_of, manifest.files))))
            for record in manifest.files:
                reader = FileReader(path, record)  # checks that it is there, at its full size
                if verify:
                    reader.verify()
            entry["verified"] = verify
        except DamagedError as error:
            if not path.exists() and path not in [*list_candidates(folder), *tags.values()]:
                continue  # a running job has dropped it meanwhile
            entry["error"] = str(error)
        checkpoints.append(entry)
    return summary | {"stopped": (folder / "resume").exists(), "checkpoints": checkpoints}


def _contents(snapshot: Snapshot) -> dict[str, Any]:
    manifest = snapshot.manifest
    tables = {}
    for name, spec in manifest.tables.items():
        sizes = [stored_rows(s, name) for s in manifest.shards if name in s["tables"]]
        tables[name] = spec.to_json() | {"keys": sum(sizes), "shard_sizes": sizes}
    return {
        "path": str(snapshot.path),
        "format_version": manifest.format_version,
        "clock": manifest.clock,
        "seed": manifest.seed,
        "servers": len(manifest.shards),
        "workers": len(manifest.states),
        "tables": tables,
        "arrays": {name: spec.to_json() for name, spec in manifest.arrays.items()},
        "names": sum(record["stored"] for record in manifest.names),
        "learning_rates": manifest.learning_rates,
        "datasets": manifest.datasets,
    }
