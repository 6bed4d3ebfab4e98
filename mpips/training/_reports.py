"""metrics.jsonl and summary.json."""

import json
from pathlib import Path
from typing import Any

from mpips._files import RunFiles
from mpips.training._model import CONSTANT

METRICS = "metrics.jsonl"
SUMMARY = "summary.json"


def plain(value: Any) -> Any:
    """Return ``value`` as strict JSON holds it: no NumPy scalars, and null for NaN."""
    text = json.dumps(value, default=lambda of_numpy: of_numpy.tolist())
    return json.loads(text, parse_constant=lambda _: None)


def reported(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return ``metrics`` without the scores of a constant, which are there only for a warning."""
    return {
        name: reported(value) if isinstance(value, dict) else value
        for name, value in metrics.items()
        if name != CONSTANT
    }


def read_metrics(directory: Path) -> list[dict[str, Any]]:
    """Return the records of all finished epochs."""
    path = directory / METRICS
    lines = path.read_text().splitlines(keepends=True) if path.exists() else []
    # A kill can leave the last line cut short.
    return [json.loads(line) for line in lines if line.endswith("\n")]


def rewind(directory: Path, epochs_done: int) -> None:
    """Drop what was recorded after the checkpoint that training now continues from."""
    kept = [record for record in read_metrics(directory) if record["epoch"] <= epochs_done]
    files = RunFiles(directory)
    files.remove(SUMMARY)
    if kept:
        with files.write(METRICS) as file:
            file.writelines(json.dumps(record).encode() + b"\n" for record in kept)
    else:
        files.remove(METRICS)


def append_metrics(directory: Path, record: dict[str, Any]) -> None:
    RunFiles(directory).append(METRICS, json.dumps(record).encode() + b"\n")


def read_summary(directory: Path) -> dict[str, Any] | None:
    """Return the summary, which only a finished run has."""
    path = directory / SUMMARY
    return json.loads(path.read_text()) if path.exists() else None


def write_summary(directory: Path, summary: dict[str, Any]) -> None:
    with RunFiles(directory).write(SUMMARY) as file:
        file.write(json.dumps(summary, indent=2).encode() + b"\n")
