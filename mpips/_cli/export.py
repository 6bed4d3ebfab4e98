"""``mpips export``."""

from pathlib import Path

import click

from mpips._cli import launch, values
from mpips.errors import InputError


@click.command(
    epilog="\b\nExample:\n  mpips export run1 model.npz\n"
    "  mpips export run1 weights.tsv --table weights"
)
@click.argument("folder", metavar="DIR", type=values.RUN_FOLDER)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--tag", help="Export the checkpoint with this tag, not the newest.")
@click.option("--table", "names", metavar="NAME", multiple=True, help="Only this table or array.")
def export(folder: Path, file: Path, tag: str | None, names: tuple[str, ...]) -> None:
    """Write a saved model as one .h5, .npz or .tsv file.

    HDF5 and npz files hold tables/NAME/keys, tables/NAME/values and arrays/NAME/values. A TSV
    file has a header, then a line for each row: table, key, values. Optimizer state is left out.
    """
    launch.on_first(lambda: _export(folder, file, tag, names))


def _export(folder: Path, file: Path, tag: str | None, names: tuple[str, ...]) -> None:
    from mpips._checkpoint import export, load
    from mpips._checkpoint.manifest import MANIFEST_FILE

    model = load(folder, tag)
    if unknown := [name for name in names if name not in model]:
        raise InputError(f"{folder} has no table {unknown[0]!r}; it has {', '.join(model)}")
    if file.exists() and file.suffix == ".h5" and (file.parent / MANIFEST_FILE).exists():
        raise InputError(f"{file} is part of a checkpoint; export to another folder")
    export.export([model[name] for name in dict.fromkeys(names or model)], file)
    click.echo(f"mpips: wrote {', '.join(names or model)} to {file}", err=True)
