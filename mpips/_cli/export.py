"""``mpips export``."""

import logging
from pathlib import Path
from typing import Any

import click

from mpips._cli import values
from mpips._cli.runs import open_run
from mpips.errors import InputError
from mpips.training import _ranks as ranks
from mpips.training._progress import logging_to_stderr

log = logging.getLogger("mpips")


@click.command(
    epilog="\b\nExample:\n  mpips export run1 model.npz\n"
    "  mpips export run1 weights.csv --table weights --names\n"
    "  mpips export run1 items.vec"
)
@click.argument("folder", metavar="DIR", type=values.RUN_FOLDER)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--tag", help="Export the checkpoint with this tag.")
@click.option("--table", "tables", metavar="NAME", multiple=True, help="Only this table or array.")
@click.option("--names", is_flag=True, help="Add the name of each key, such as city=Oslo.")
def export(folder: Path, file: Path, tag: str | None, tables: tuple[str, ...], names: bool) -> None:
    """Write a saved model as one .h5, .npz, .parquet, .csv, .tsv or .vec file.

    HDF5 and npz files hold tables/NAME/keys, tables/NAME/values and arrays/NAME/values, and with
    --names also tables/NAME/names. The others have a row for each key, with the columns table,
    key, name (with --names), value0, value1 and so on. Optimizer state is left out. The tables
    scales and classes are added where predictions depend on them.

    A .vec file holds the names and vectors of one table, in word2vec's text format. The Parquet
    file of a graph or a factorization has the names even without --names.
    """
    with logging_to_stderr():
        ranks.on_first(lambda: _export(folder, file, tag, tables, names))


def _export(
    folder: Path, file: Path, tag: str | None, tables: tuple[str, ...], with_names: bool
) -> None:
    from mpips._answers.legends import legends_of
    from mpips._checkpoint import export

    model = open_run(folder, tag)
    legends = legends_of(model)
    members = {**model, **{name: table for name, (table, _) in legends.items()}}
    if unknown := [name for name in tables if name not in members]:
        raise InputError(f"{folder} has no table {unknown[0]!r}; it has {', '.join(members)}")
    if file.suffix.lower() == ".vec":
        from mpips._answers.vector_files import write_vec

        if len(set(tables)) > 1:
            raise InputError("a .vec file holds one table; export each to a file of its own")
        vectors = model._vectors(tables[0] if tables else None)
        write_vec(vectors, file, model._input_files())
        tables = (vectors.table.name,)
    else:
        spelled: dict[str, Any] = {t: model._vectors(t).names_of for t in model._vector_tables}
        with_names |= bool(spelled) and file.suffix.lower() == ".parquet"
        spelled |= {name: names_of for name, (_, names_of) in legends.items()}
        names = export.Names(model._names, spelled) if with_names else None
        chosen = (members[name] for name in dict.fromkeys(tables or members))
        export.export(model, chosen, file, names)
        if with_names and model._names.empty and not spelled:
            log.warning("%s has named no keys, so the names are empty", folder)
    click.echo(f"mpips: wrote {', '.join(tables or members)} to {file}", err=True)
