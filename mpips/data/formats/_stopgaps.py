"""The old encoders behind the new interface, until each has been replaced."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

from mpips._kernels.readers.cells import Cells
from mpips.data._table_shape import choose_columns, names_columns
from mpips.data.tables.dialect import Hints
from mpips.data.tables.format import Encoder, TableFormat
from mpips.errors import InputError


def _arrow(records: Any) -> dict[str, Any]:
    from mpips.data.tables.arrow import strings_of

    columns = records.columns.items()
    return {name: strings_of(it) if isinstance(it, Cells) else it for name, it in columns}


def _block(records: Any) -> Any:
    columns = tuple(it for _, it in sorted(_arrow(records).items()))
    return SimpleNamespace(columns=columns, kept=None, error=records.error)


class Ratings(TableFormat, Encoder):
    cut_at_lines, hints, name = True, Hints(is_header=names_columns), ""

    def __init__(self, name: str, rated: bool | None) -> None:
        self.name, self._rated, self.labelled = name, rated, bool(rated)

    def encoder(self, table: Any, name_keys: Any) -> Any:
        self._name_keys = name_keys
        return self

    def columns(self, part: Any) -> Any:
        from mpips.data._arrow import cells_of

        own = part.names[: len(part.names) - len(part.partitions)]
        head = _arrow(part.head())
        numeric = [at for at in head if (cells_of(head[at]).numbers(",")[1] == 0).any()]
        needed = 3 if self._rated or (self._rated is None and 2 in numeric) else 2
        try:
            if not part.has_header and len(own) < needed:
                raise ValueError("expected a user, an item and a rating")
            return dict(
                enumerate(
                    choose_columns(own, self._rated, numeric) if part.has_header else range(needed)
                )
            )
        except ValueError as error:
            raise InputError(f"{part}, line 1: {error}") from None

    def encode(self, records: Any) -> Any:
        from mpips.data._rating_ids import name_ids
        from mpips.data._ratings import parse_typed_ratings

        skip = records.tally.skip_bad_lines
        batch, skipped = parse_typed_ratings(_block(records), skip, self._rated)
        records.tally.skipped += skipped
        if self._name_keys:
            name_ids(batch, self._name_keys)
        return replace(batch, kept=None) if self.name == "ratings" else batch
