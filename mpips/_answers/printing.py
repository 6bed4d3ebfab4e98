"""Writes answers as lines of text, in the order of the input, alone or on many ranks."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

from mpips._answers.model import Model, likeliest
from mpips._files import writing
from mpips.data.columns.values import cells_of
from mpips.data.tables.arrow import array_of, empty_table, pa, strings_of
from mpips.data.tables.dialect import Hints
from mpips.data.tables.names import places_in, split_names
from mpips.data.tables.table import Table
from mpips.data.tables.writing import write_csv
from mpips.errors import InputError
from mpips.training import Predicted, Source, as_names
from mpips.training import _ranks as ranks

_MESSAGE_BYTES = 1 << 20


class Printer:
    """Of predictions. With columns to ``keep`` it writes CSV."""

    def __init__(self, model: Model, source: Source, keep: Sequence[str], top: int | None) -> None:
        self._model, self._source, self._keep = model, source, keep
        self._top = model._checked_top(top)
        self._labels: Any = model.classes and as_names(model.classes)
        # Only a reader of named columns carries kept cells along. A second one's shares differ.
        self._reads_twice = bool(keep) and model._record.format != "table"

    def print_all(self, out: IO[bytes]) -> int:
        """Write to the first rank's ``out``, and return the bad lines skipped. Collective."""
        if (comm := ranks.world()) is None or comm.size == 1 or self._reads_twice:
            ranks.on_first(lambda: self._print(None, out))
            return self._source.last.counts.skipped
        _print_in_turn(partial(self._print, (comm.rank, comm.size)), out)
        return comm.allreduce(self._source.last.counts.skipped)

    def _print(self, part: tuple[int, int] | None, out: IO[bytes]) -> None:
        model, source, keep = self._model, self._source, self._keep
        needs_header = bool(keep) and ranks.is_first()
        blocks = self._with_cells() if self._reads_twice else model._predict(source, part, keep)
        for values, cells in blocks:
            if keep or self._shows_classes(values):
                write_csv(self._table(values, cells), out, needs_header, "," if keep else "\t")
            else:
                line = b" ".join([b"%.9g"] * (values.shape[1] if values.ndim > 1 else 1)) + b"\n"
                out.write(line * len(values) % tuple(values.ravel().tolist()))
            needs_header = False
            out.flush()
        if needs_header:  # this share has no rows; if another has, they tell the header
            if not (first := part and next(model._predict(source, None, keep), None)):
                names = self._kept_columns()[1]
                first = Predicted(model._no_predictions(), pa.table([[]] * len(names), names))
            write_csv(self._table(*first).slice(0, 0), out, header=True)
            out.flush()

    def _shows_classes(self, values: Any) -> bool:
        return bool(self._labels and (self._top or values.ndim > 1))

    def _table(self, values: Any, cells: Any) -> Any:
        names, columns = (cells.column_names, cells.columns) if self._keep else ([], [])
        if shows_classes := self._shows_classes(values):
            values, probabilities = likeliest(values, self._top or 1)
        for place, column in enumerate(map(array_of, values.T if values.ndim > 1 else [values])):
            number = f"_{place + 1}" if place else ""
            names.append(f"prediction{number}")
            columns.append(self._labels.take(column) if shows_classes else column)
            if self._top:
                names.append(f"probability{number}")
                columns.append(array_of(probabilities[:, place]))
        return pa.table(columns, names)

    def _kept_columns(self) -> tuple[Table, list[str]]:
        """Return the input as a table, and the columns to keep, which commas may divide."""
        table = Table(self._source.paths, Hints(frozenset(",".join(self._keep).split(","))))
        return table, split_names(self._keep, table.first_part.names)

    def _with_cells(self) -> Iterator[Predicted]:
        """Give each prediction its row's cells, from a second reading of the input."""
        if self._source.skip_bad_lines:
            raise InputError(
                "--keep goes with --skip-bad-lines only for a model that was trained with --label"
            )
        self._source.files()  # a pipe cannot be read twice
        table, names = self._kept_columns()
        waiting = empty_table(schema := pa.schema([(name, pa.large_string()) for name in names]))
        blocks = (
            pa.table([strings_of(cells_of(records.columns[it])) for it in names], schema=schema)
            for records in table.cursor(lambda part: places_in(part, names))
        )
        misaligned = InputError(
            f"--keep cannot match the rows of {self._source} with their predictions; "
            "give a table with a header, and one row for each prediction"
        )
        for values, _ in self._model._predict(self._source):
            while len(waiting) < len(values):
                if (block := next(blocks, None)) is None:
                    raise misaligned
                waiting = pa.concat_tables([waiting, block])
            yield Predicted(values, waiting.slice(0, len(values)))
            waiting = waiting.slice(len(values))
        if len(waiting) or any(map(len, blocks)):
            raise misaligned


def print_tables(columns: Sequence[str], tables: Iterable[Any], out: IO[bytes]) -> None:
    """Write a header and then each rank's Arrow tables, with tabs between cells. Collective."""

    def print_share(file: IO[bytes]) -> None:
        if ranks.is_first():
            file.write("\t".join(columns).encode() + b"\n")
        for table in tables:
            write_csv(table, file, header=False, delimiter="\t")

    _print_in_turn(print_share, out)


def _print_in_turn(print_share: Callable[[IO[bytes]], None], out: IO[bytes]) -> None:
    """Each rank keeps its share's lines in a scratch file until the first is ready for them."""
    if (comm := ranks.world()) is None:
        return print_share(out)

    def print_own() -> IO[bytes]:
        with writing(Path(tempfile.gettempdir())):
            file: Any = tempfile.TemporaryFile() if comm.rank else out  # noqa: SIM115
            if comm.rank:  # on a full disk, closing the buffer would fail like the write before it
                cleanup.callback(file.raw.close)
            print_share(file)
            file.flush()
        return file

    with ExitStack() as cleanup:
        file = ranks.on_all(print_own)
        if comm.rank == 0:
            for rank in range(1, comm.size):
                while text := comm.recv(source=rank):
                    out.write(text)
        else:
            file.seek(0)
            while text := file.read(_MESSAGE_BYTES):
                comm.ssend(text, dest=0)
            comm.ssend(b"", dest=0)
