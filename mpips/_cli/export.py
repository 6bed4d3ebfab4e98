"""``mpips export``."""

from pathlib import Path

import click

from mpips._cli import values
from mpips._cli.runs import open_run
from mpips.training import _ranks as ranks
from mpips.training._progress import logging_to_stderr


@click.command(
    epilog="\b\nExample:\n  mpips export run1 model.onnx\n"
    "  mpips export run1 weights.csv --table weights --names\n"
    "  mpips export run1 items.vec"
)
@click.argument("folder", metavar="DIR", type=values.RUN_FOLDER)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--tag", help="Export the checkpoint with this tag.")
@click.option("--table", "tables", metavar="NAME", multiple=True, help="Only this table or array.")
@click.option("--names", is_flag=True, help="Add the name of each key, such as city=Oslo.")
def export(folder: Path, file: Path, tag: str | None, tables: tuple[str, ...], names: bool) -> None:
    """Write a saved model as one .h5, .npz, .parquet, .csv, .tsv, .vec or .onnx file.

    HDF5 and npz files hold tables/NAME/keys, tables/NAME/values and arrays/NAME/values, and with
    --names also tables/NAME/names. The others have a row for each key, with the columns table,
    key, name (with --names), value0, value1 and so on. Optimizer state is left out. Small
    tables, such as loss, columns and bins, are added where predictions depend on them.

    A .vec file holds the names and vectors of one table, in word2vec's text format. The Parquet
    file of a graph or a factorization has the names even without --names.

    An .onnx file is a graph from the raw columns to the prediction of linear, fm or deep. Large
    tables go to FILE.data beside it.
    """
    with logging_to_stderr():
        ranks.on_first(lambda: _export(folder, file, tag, tables, names))


def _export(
    folder: Path, file: Path, tag: str | None, tables: tuple[str, ...], with_names: bool
) -> None:
    from mpips._answers.exporting import write_export

    written = write_export(open_run(folder, tag), file, tables, with_names)
    click.echo(f"mpips: wrote {', '.join(written)} to {file}", err=True)
