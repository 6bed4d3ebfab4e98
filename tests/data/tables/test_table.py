"""The one table reader: its dialect, its types, and its account of the rows."""

import csv
import datetime
import io
import os
import random
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mpips._kernels.readers import text as kernels
from mpips.data import Columns, Files, RowCounts, detect_format, read
from mpips.data.tables.dialect import Hints
from mpips.data.tables.names import places_in
from mpips.data.tables.table import Table
from mpips.errors import InputError

LIST = Hints(is_header=lambda cells: {"from", "to"} <= set(cells))


def all_columns(part):
    return {place: place for place in range(len(part.names))}


def rows_of(table, choose=all_columns):
    return [
        row
        for records in table.cursor(choose)
        for row in zip(*(it.to_pylist() for it in records.columns.values()), strict=True)
    ]


def saved(tmp_path, text, **options):
    (tmp_path / "a").write_bytes(text.encode())
    return Files(tmp_path / "a", **options)


@pytest.mark.parametrize("seed", range(40))
def test_cells_are_those_of_pythons_csv(tmp_path, seed):
    rng = random.Random(seed)
    separator, width = rng.choice(",;\t|"), rng.choice([2, 3, 70, 200])
    pieces = ["", "a", "é", "x" * 70, *rng.choice([[], ['"', "\n", separator, " y"]])]
    rows = [
        ("k", *("".join(rng.choices(pieces, k=rng.randrange(3))) for _ in range(width - 1)))
        for _ in range(30)
    ]
    out = io.StringIO()
    writer = csv.writer(out, delimiter=separator, quoting=rng.choice([0, csv.QUOTE_ALL]))
    writer.writerows([[f"c{n}" for n in range(width)], *rows])
    table = Table(saved(tmp_path, out.getvalue()), Hints(label="c0"))
    assert rows_of(table) == rows and table.count() == len(rows)


@pytest.mark.parametrize(
    ("text", "hints", "options", "rows"),
    [
        ("a;b,c\n1;2,3\n", Hints(), {}, [("1", "2,3")]),
        ("a;b,c\n1;2,3\n", Hints(), {"separator": ","}, [("1;2", "3")]),
        ("a<>b\n1<>2\n", Hints(), {"separator": "<>"}, [("1", "2")]),
        ("a   b\n 1  2\n10 20\n", Hints(label="a"), {}, [("1", "2"), ("10", "20")]),
        ("a,b\nc,d\n", Hints(), {"header": False}, [("a", "b"), ("c", "d")]),
        ("a,b\nc,d\n", Hints(label="column2"), {}, [("a", "b"), ("c", "d")]),
        ("a,b\nc,d\n", LIST, {}, [("a", "b"), ("c", "d")]),
        ("a,b\nc,d\n", LIST, {"header": True}, [("c", "d")]),
        ("from,to\nc,d\n", LIST, {"header": False}, [("from", "to"), ("c", "d")]),
        ("a,b\nc,3\ne,f\n", LIST, {}, [("a", "b"), ("c", "3"), ("e", "f")]),
        ("1,2\nfrom,to\n", LIST, {}, [("1", "2"), ("from", "to")]),
        ("von,nach\n1,2\n", LIST, {}, [("1", "2")]),
        ("from,to\n(id),(id)\n" + "1,2\n" * 20, LIST, {}, [("1", "2")] * 20),
        (",0,1\n0,5,6\n", LIST, {}, [("0", "5", "6")]),
        ("# A graph\n# from to\n#tag x\n% no\n", LIST, {}, [("#tag", "x")]),
        ("g::1\tg::2\ng::3\tg::4\n", LIST, {}, [("g::1", "g::2"), ("g::3", "g::4")]),
        ("1 2 3,5\n4 5 6,5\n", LIST, {}, [("1", "2", "3,5"), ("4", "5", "6,5")]),
        ("\ufeffa,b\n1,2\n" * 2, Hints(), {}, [("1", "2")] * 2),
    ],
)
def test_the_dialect_is_found_and_the_user_overrules_it(tmp_path, text, hints, options, rows):
    assert rows_of(Table(saved(tmp_path, text, **options), hints)) == rows


@pytest.mark.parametrize("format", ["ratings", "edges", "table"])
def test_every_row_is_accounted_for_in_any_share(tmp_path, format):
    header = "head;relation;tail\n" if format == "edges" else "user;item;rating\n"
    data = saved(tmp_path, "Title\n" + (header + "1;2;3\n\n;;\n4;5\n6;7;8\n") * 20)
    format = Columns(label="rating") if format == "table" else format
    for shares in (1, 7):
        readers = [
            read(data, format=format, skip_bad_lines=True, part=(i, shares)) for i in range(shares)
        ]
        assert sum(len(batch) for reader in readers for batch in reader) == 40
        assert sum((reader.counts for reader in readers), RowCounts()) == RowCounts(40, 39, 20)
    assert readers[0].dialect == "UTF-8 text, divided by ';', with a header, below 1 other line"


def test_ratings_may_stand_beside_text_with_line_breaks(tmp_path):
    data = saved(tmp_path, "user,item,rating,review\n" + '1,2,3,"so\n4,5,6,so"\n' * 50)
    shares = (read(data, format="ratings", part=(i, 9)) for i in range(9))
    assert [key for share in shares for batch in share for key in batch.keys] == [1, 2] * 50


def test_partitions_and_later_columns_count_in_any_format(tmp_path):
    frame = pd.DataFrame({"a": ["x"]})
    for name in ("all=1/k=p%20q", "all=1/k=r"):
        os.makedirs(tmp_path / name)
    frame.to_csv(tmp_path / "all=1/k=p%20q/0.csv.gz", index=False)
    frame.assign(late="y").rename(columns={"a": "A"}).to_parquet(tmp_path / "all=1/k=r/0.parquet")
    table = Table(tmp_path)
    assert (table.count(), table.names) == (2, ["a", "k", "late"])
    rows = rows_of(table, lambda part: places_in(part, ["a", "k"], ["late"]))
    assert list(map(sorted, rows)) == [["p q", "x"], ["r", "x", "y"]]


def test_frames_keep_their_types():
    columns = {"id": [2**62 + 1, None], "tags": [["a"], None], "kind": ["x", "y"]}
    polars = pl.DataFrame(columns).with_columns(pl.col("kind").cast(pl.Categorical))
    frames = [columns, pa.table(columns), polars, pd.DataFrame(columns, dtype=object)]
    if int(pa.__version__.partition(".")[0]) >= 18:
        frames.append(pa.table(polars))  # whose strings are views
    for frame in frames:
        assert rows_of(Table(frame)) == [(2**62 + 1, ["a"], "x"), (None, None, "y")]
        (records,) = Table(frame).cursor(all_columns)
        assert len(records.take(np.array([1])).columns[2]) == 1
    with pytest.raises(InputError, match="all of one length"):
        Table({"a": [1], "b": 2})


def test_polars_widest_integers_keep_their_digits():
    frame = pl.DataFrame({"id": pl.Series([2**63 + 1], dtype=pl.Int128), "n": [1]})
    assert rows_of(Table(frame)) == [(str(2**63 + 1), 1)]


def test_parquet_columns_are_found_beside_nested_ones_from_any_row(tmp_path):
    rows = [{"s": {"a": n, "b": "x"}, "s.a": f"k{n % 3}", "n": n} for n in range(100)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a", row_group_size=30)
    cursor = Table(tmp_path / "a").cursor(lambda part: places_in(part, ["n", "s.a"]))
    for start, stop in (55, 95), (0, 31), (31, 100):
        found = [pa.table(it.columns).to_pylist() for it in cursor.read(start, stop)]
        expected = [{"n": row["n"], "s.a": row["s.a"]} for row in rows[start:stop]]
        assert [row for some in found for row in some] == expected


def test_sparks_times_do_not_wrap(tmp_path):
    times = [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1)]
    table = pa.table({"until": pa.array(times, pa.timestamp("us"))})
    pq.write_table(table, tmp_path / "a", use_deprecated_int96_timestamps=True, store_schema=False)
    assert rows_of(Table(tmp_path / "a")) == [(time,) for time in times]


@pytest.mark.parametrize(
    ("text", "format"),
    [
        ("1 3:1\n", "libsvm"),
        ("1" + "\t5" * 39 + "\n", "criteo"),
        (",".join(f"c{n}" for n in range(40)) + "\n1" + ",5" * 39 + "\n", "table"),
        ("1::2::3::4\n", "ratings"),
        ("userId,movieId,rating\n1,2,3\n", "ratings"),
        ("age,city,bought\n1,2,3\n", "table"),
        ("age,city,bought\n1,R&amp;D,3\n" + "1,2,3\n" * 60, "table"),
        ("\n\n", None),
    ],
)
def test_detection(tmp_path, text, format):
    assert detect_format(saved(tmp_path, text)) == format


def test_text_is_read_without_pyarrow_whose_reader_takes_over_signals(tmp_path):
    saved(tmp_path, 'user,item,rating\n"a b",1,2\n')
    program = """
import sys, mpips
for format in ("ratings", mpips.data.Columns(label="rating")):
    assert len(next(mpips.data.read(sys.argv[1], format=format))) == 1
assert "pyarrow.csv" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program, tmp_path / "a"], check=True, timeout=60)


def test_the_text_kernels_equal_plain_python():
    rng = random.Random(0)
    for _ in range(300):
        text = bytes(rng.choices(b"ab \t\r\n\n\xe9"[: rng.randint(5, 8)], k=rng.randrange(150)))
        tidy = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        assert kernels.with_line_feeds(text) == tidy
        assert kernels.is_plain(tidy) == tidy.isascii() and kernels.is_plain(text) <= (tidy == text)
        lines = tidy.split(b"\n")[:-1]
        assert kernels.squeeze_blanks(tidy).split(b"\n")[:-1] == [
            b" ".join(it.split()) for it in lines
        ]
        shares = [kernels.deal(len(lines), part, 3, 7) for part in range(3)]
        assert sorted(np.concatenate(shares)) == list(range(len(lines)))
        assert kernels.take_lines(tidy, shares[0]) == b"".join(lines[i] + b"\n" for i in shares[0])
