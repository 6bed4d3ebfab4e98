import csv
import io

import numpy as np
import pyarrow as pa
import pytest

from mpips.data.tables.writing import write_csv
from mpips.errors import InputError

PLAIN = [
    "a",
    "",
    "é",
    "a,b",
    "a;=b",
    'say "hi"',
    "two\nlines",
    "a\tb",
    "-5",
    "+1.5e3",
    "-.5",
    "a=b",
]
FORMULAS = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " =1", '=A1&",x"', "-5\n=1", "-"]


def written(table, **options):
    file = io.BytesIO()
    write_csv(table, file, **options)
    return file.getvalue()


@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary()], ids=str)
def test_text_comes_back_and_formulas_stay_text(delimiter, kind):
    cells = pa.chunked_array([pa.array(["cut", *PLAIN], kind)[1:], pa.array(FORMULAS, kind)])
    table = pa.table({"=name": cells, "n": np.arange(len(cells)) - 3})
    text = written(table, header=True, delimiter=delimiter).decode()
    header, *rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    expected = [*PLAIN, *(f"'{cell}" for cell in FORMULAS)]
    assert header == ["'=name", "n"]
    assert rows == [[cell, str(index - 3)] for index, cell in enumerate(expected)]


def test_only_what_needs_quotes_has_them():
    table = pa.table(
        {
            "text": pa.array([b"caf\xe9", None, b"a;b"]),
            "kind": pa.array(["=x", "y", None]).dictionary_encode(),
            "value": pa.array([0.1, None, -2], pa.float32()),
        }
    )
    assert written(table, header=False) == b'caf\xe9,\'=x,0.1\n,y,\n"a;b",,-2\n'


@pytest.mark.parametrize("cell", [[1, 2], {"a": 1}])
def test_a_nested_column_is_refused_before_anything_is_written(cell):
    file = io.BytesIO()
    with pytest.raises(InputError, match="column 'history' has the type"):
        write_csv(pa.table({"n": [1], "history": [cell]}), file, header=True)
    assert not file.getvalue()
