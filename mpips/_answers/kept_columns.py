"""``predict --keep`` for the models whose reader does not carry other columns along."""

from collections.abc import Iterable, Iterator, Sequence

from mpips.data.columns.values import cells_of
from mpips.data.tables.arrow import empty_table, strings_of
from mpips.data.tables.dialect import Hints
from mpips.data.tables.names import places_in, split_names
from mpips.data.tables.table import Table
from mpips.errors import InputError
from mpips.training import Predicted, Source


def kept_names(source: Source, keep: Sequence[str]) -> list[str]:
    """Return the columns that ``keep`` names, some of them perhaps divided by commas."""
    return split_names(keep, _table(source, keep).first_part.names)


def with_cells(
    predictions: Iterable[Predicted], source: Source, keep: Sequence[str]
) -> Iterator[Predicted]:
    """Give each prediction its row's cells, from a second reading of ``source``."""
    import pyarrow as pa

    if source.skip_bad_lines:
        raise InputError(
            "--keep goes with --skip-bad-lines only for a model that was trained with --label"
        )
    source.files()  # a pipe cannot be read twice
    names = kept_names(source, keep)
    schema = pa.schema([(name, pa.large_string()) for name in names])
    blocks = (
        pa.table([strings_of(cells_of(records.columns[name])) for name in names], names).cast(
            schema
        )
        for records in _table(source, keep).cursor(lambda part: places_in(part, names))
    )
    waiting = empty_table(schema)
    for values, _ in predictions:
        while len(waiting) < len(values):
            if (block := next(blocks, None)) is None:
                raise _misaligned(source)
            waiting = pa.concat_tables([waiting, block])
        yield Predicted(values, waiting.slice(0, len(values)))
        waiting = waiting.slice(len(values))
    if len(waiting) or any(map(len, blocks)):
        raise _misaligned(source)


def _table(source: Source, keep: Sequence[str]) -> Table:
    return Table(source.paths, Hints(frozenset(",".join(keep).split(","))))


def _misaligned(source: Source) -> InputError:
    return InputError(
        f"--keep cannot match the rows of {source} with their predictions; "
        "give a table with a header, and one row for each prediction"
    )
