"""``predict --keep`` for the models whose reader does not carry other columns along."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from mpips.data._table_files import read_column
from mpips.errors import InputError
from mpips.training._model import Predicted
from mpips.training._source import Source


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
    columns = [_Cells(source, name) for name in keep]
    for values, _ in predictions:
        cells = [column.take(len(values)) for column in columns]
        if len(cells[0]) < len(values):
            raise _misaligned(source)
        yield Predicted(values, pa.table(cells, list(keep)))
    if len(columns[0].take(1)):
        raise _misaligned(source)


class _Cells:
    """One column, handed out in pieces of any length."""

    def __init__(self, source: Source, name: str) -> None:
        self._blocks = read_column(source.paths, name, False)
        self._waiting: list[Any] = []

    def take(self, rows: int) -> Any:
        import pyarrow as pa

        while sum(map(len, self._waiting)) < rows and (block := next(self._blocks, None)):
            self._waiting.append(block[0].cast(pa.large_string()))
        cells = pa.chunked_array(self._waiting, pa.large_string())
        self._waiting = cells.slice(min(rows, len(cells))).chunks
        return cells.slice(0, rows)


def _misaligned(source: Source) -> InputError:
    return InputError(
        f"--keep cannot match the rows of {source} with their predictions; "
        "give a table with a header, and one row for each prediction"
    )
