"""``mpips inspect``."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from mpips._cli import values
from mpips._cli.runs import open_run
from mpips._units import format_bytes
from mpips.errors import CheckpointError, InputError
from mpips.training import _ranks as ranks


@click.command(epilog="\b\nExample:\n  mpips inspect run1 --verify\n  mpips inspect run1 --top 20")
@click.argument("folder", metavar="DIR", type=values.RUN_FOLDER)
@click.option("--tag", help="Describe the checkpoint with this tag.")
@click.option(
    "--top",
    type=click.IntRange(1),
    metavar="N",
    help="List the N strongest weights by name; for each class or topic, if there are several.",
)
@click.option("--verify", is_flag=True, help="Check every byte of every checkpoint.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def inspect(folder: Path, tag: str | None, top: int | None, verify: bool, as_json: bool) -> None:
    """List a run's checkpoints and what its model holds, or with --top what it has learned.

    For a model of a table it says how much each column matters.
    The status is 2 if any checkpoint is found damaged.
    """
    ranks.on_first(lambda: _inspect(folder, tag, top, verify, as_json))


def _inspect(folder: Path, tag: str | None, top: int | None, verify: bool, as_json: bool) -> None:
    from mpips._checkpoint import load
    from mpips._checkpoint.summary import summarise
    from mpips.training._stored import kept_tag

    # Damage is reported below, along with the condition of every checkpoint.
    with suppress(CheckpointError):
        tag = tag or kept_tag(load(folder), folder)
    summary = summarise(folder, tag, verify)
    lines = list(_lines(summary)) if verify or not top else []
    with suppress(InputError):
        if importance := open_run(folder, tag)._asked("importance"):
            summary["importance"] = importance
            lines += [] if top else _column_lines(importance)
    if top:
        rankings = list(open_run(folder, tag)._strongest(top))
        summary["top"] = {ranking.title: ranking.entries() for ranking in rankings}
        lines += [line for ranking in rankings for line in ranking.lines()] or ["no tables"]
    click.echo(json.dumps(summary, indent=1) if as_json else "\n".join(lines))
    if errors := [entry["error"] for entry in summary["checkpoints"] if entry["error"]]:
        raise CheckpointError("; ".join(errors))


def _lines(summary: dict[str, Any]) -> Iterator[str]:
    if "path" in summary:
        yield (
            f"{summary['path']}: clock {summary['clock']}, seed {summary['seed']}, "
            f"{summary['servers']} servers, {summary['workers']} workers, "
            f"format version {summary['format_version']}"
        )
        for name, table in summary["tables"].items():
            yield f"  table {name}: {table['keys']:,} keys, dim {table['dim']}, {_kind(table)}"
            yield f"    keys per server: {' '.join(f'{n:,}' for n in table['shard_sizes'])}"
        for name, array in summary["arrays"].items():
            yield f"  array {name}: shape {tuple(array['shape'])}, {_kind(array)}"
        if summary["names"]:
            yield f"  names of {summary['names']:,} keys"
        for name in summary["datasets"]:
            yield f"  dataset {name}"
    if summary["stopped"]:
        yield "The job stopped early; run it again to resume."
    yield "checkpoints, newest first:"
    for entry in summary["checkpoints"]:
        if entry["error"]:
            notes = ["DAMAGED"]
        else:
            notes = [entry["created"], format_bytes(entry["bytes"]), entry["reason"]]
        if needs := entry.get("needs"):
            notes.append(f"changes since {needs[0]}")
        notes += [f"tag {tag}" for tag in entry["tags"]]
        notes += ["verified"] if entry["verified"] else []
        yield f"  {entry['name']}  {', '.join(notes)}"


def _column_lines(importance: dict[str, float]) -> Iterator[str]:
    from mpips.training import printable

    total = sum(importance.values()) or 1
    yield "columns, by how far each moves a row's margin:"
    for name, size in importance.items():
        yield f"{size:>12.4g}  {size / total:>4.0%}  {printable(name)}"


def _kind(member: dict[str, Any]) -> str:
    optimizer = member.get("optimizer")
    later = (
        f"{name} {member[name]}"
        for name in ("storage", "max_rows", "expire_after")
        if name in member
    )
    kept = ", ".join([member["dtype"], *later])
    if not optimizer:
        return f"{kept}, no optimizer"
    settings = {key: value for key, value in optimizer.items() if key != "kind"}
    listed = ", ".join(f"{key}={value}" for key, value in settings.items())
    return f"{kept}, {optimizer['kind']}({listed})"
