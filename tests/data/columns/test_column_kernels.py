"""The kernels that read a table's cells, against Python and NumPy."""

import random
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from cell_properties import check_cells

from mpips._kernels.readers.bins import Ranking, compare_neighbours, find_edges, find_scale
from mpips._kernels.readers.cells import AMBIGUOUS, EMPTY, INVALID, duration_cells, integer_cells
from mpips._kernels.readers.coder import Coded, Coder
from mpips._kernels.readers.codes import BIN, KEY, VALUED_BIN, expand, first_in_row
from mpips.data import hash_strings
from mpips.data.tables.records import cells_from


def test_numbers_are_read_as_people_write_them():
    numbers = np.random.default_rng(0).normal(size=500) * 10.0 ** np.arange(-25, 25).repeat(10)
    values, _ = cells_from(list(map(repr, numbers.tolist()))).numbers(",")
    np.testing.assert_allclose(values, numbers, rtol=3e-16)
    written = {"1,234.5": 1234.5, "1.234,5": 1234.5, "(3)": -3, "$1 000": 1000, "5%": 0.05}
    assert cells_from(list(written)).numbers("?")[0].tolist() == list(written.values())
    states = cells_from(["1,234", "n/a", "1.2.3"]).numbers("?")[1]
    assert states.tolist() == [AMBIGUOUS, EMPTY, INVALID]


@pytest.mark.parametrize("form", ["%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y", "%d-%b-%Y", "%B %d, %Y"])
def test_dates_are_read_in_each_spelling(form):
    times = [
        datetime(1950, 1, 1, tzinfo=UTC) + timedelta(seconds=9_999_991 * n) for n in range(300)
    ]
    values, _ = cells_from([time.strftime(f"{form} %H:%M:%S") for time in times]).read("time", "d")
    assert values.tolist() == [time.timestamp() for time in times]
    assert cells_from(["01/02/2024", "May"]).read("time", "?")[1].tolist() == [AMBIGUOUS, INVALID]


def test_durations_are_read_as_pandas_and_python_write_them():
    micros = np.random.default_rng(0).integers(-(10**6), 10**6, 200) * np.tile([7, 10**6], 100)
    seconds = micros / 1e6
    spans = [timedelta(microseconds=int(it)) for it in micros]
    written = list(map(str, spans)), [str(pd.Timedelta(it)) for it in spans]
    for cells in (*map(cells_from, written), duration_cells(seconds)):
        np.testing.assert_allclose(cells.read("duration", "")[0], seconds, rtol=0, atol=1e-7)
    values, states = cells_from(["2 days", "8:30 PM", "NaT", "2 weeks", "7"]).read("duration", "")
    assert (values[:2].tolist(), states[2:].tolist()) == (
        [172800, 73800],
        [EMPTY, INVALID, INVALID],
    )


def test_integers_are_written_as_python_does():
    for kind in (np.int64, np.uint64):
        values = np.array([0, 9, 10, np.iinfo(kind).min, np.iinfo(kind).max], kind)
        assert integer_cells(values).to_pylist() == list(map(str, values.tolist()))


def test_lists_are_split_at_their_separator_or_inside_their_brackets():
    lists = {"a:: b::::c:d": ["a", "b", "c:d"], "": [], "[]": [], "[1  2,3]": ["1", "2", "3"]}
    lists["""['a, b', "it's"]"""] = ["a, b", "it's"]
    offsets, items = cells_from(list(lists)).split(b"::")
    assert [it.tolist() for it in np.split(items.to_pylist(), offsets[1:-1])] == [*lists.values()]


def test_any_cells_are_read_without_harm():
    rng = random.Random(0)
    parts = [*"0019.,-+e:[]'| \n\n", "e+", "0" * 62, "true", "NA", " days", "2024-01-31", "\u00e9"]
    for _ in range(300):
        check_cells(rng.randbytes(6) + "".join(rng.choices(parts, k=200)).encode())


@pytest.mark.parametrize("pool", [[-np.inf, -0.0, 0.0, 3, np.inf, np.nan], range(150), [0.5, 2]])
@pytest.mark.parametrize("rows", [0, 200])
def test_values_are_ranked_as_numpy_does(pool, rows):
    rng = np.random.default_rng(0)
    values, labels = rng.choice(pool, rows), rng.integers(0, 3, rows)
    values = values.astype(np.uint64) if isinstance(pool, range) else values
    ranking, finite = Ranking(values), np.flatnonzero(np.isfinite(values))
    distinct, firsts, counts = np.unique(values[finite], return_index=True, return_counts=True)
    found = ranking.distinct, ranking.firsts, ranking.counts, values[ranking.order]
    expected = distinct, finite[firsts], counts, np.sort(values[finite])
    assert [it.tolist() for it in found] == [it.tolist() for it in expected]
    assert ranking.singles == np.sum(counts == 1)
    assert ranking.are_whole == (values.dtype == float and not (distinct % 1).any())
    rising, steps = np.sort(values), np.diff(labels[values.argsort()])
    same = rising[1:] == rising[:-1]
    kinds = same, same & (steps != 0), steps > 0, steps < 0
    assert ranking.count_steps(labels) == tuple(map(np.sum, kinds))


def test_the_distinct_shapes_are_those_of_all_cells():
    cells = cells_from(["a", "", "007", "3.10", "true", *("1" * n for n in range(1, 40))] * 2)
    assert cells.distinct_shapes() == set(cells.shapes().tolist())


def test_edges_are_round_and_nested_and_cut_equal_shares():
    values = np.sort(np.random.default_rng(0).lognormal(0, 5, 6400))
    edges, coarsest = find_edges(values, np.ones(6400, np.int64), np.array([4, 16, 64]))
    for level, bins in enumerate([4, 16, 64]):
        below = np.searchsorted(values, edges[coarsest <= level])
        assert below.tolist() == list(range(6400 // bins, 6400, 6400 // bins))
    assert all(float(f"{edge:.6g}") == edge for edge in edges)


def test_the_scale_is_that_of_numbers_without_their_outliers():
    numbers = np.random.default_rng(0).standard_cauchy(5000).round(1)
    low, high = np.sort(numbers)[[5, -6]]
    limits = 2 * low - high, 2 * high - low
    expected = numbers.clip(*limits).mean(), numbers.clip(*limits).std(), *limits
    assert find_scale(*np.unique(numbers, return_counts=True)) == pytest.approx(expected)


def test_neighbours_are_compared_by_the_covariance_of_their_labels():
    labels = np.random.default_rng(0).normal(size=(50, 2))
    means = labels.mean(axis=1)
    found = compare_neighbours(np.arange(100.0) // 2, labels.ravel())
    for result, terms in zip(found, (labels.prod(axis=1), means[1:] * means[:-1]), strict=True):
        assert result == pytest.approx((terms.mean(), terms.std() / len(terms) ** 0.5, len(terms)))


@pytest.mark.parametrize("count", [0, 1, 7, 64, 255])
def test_bins_and_cycles_are_those_of_numpy(count):
    edges = np.sort(np.random.default_rng(count).normal(size=count) * 50).round(6)
    values = np.concatenate([edges, edges - 1e-9, [-np.inf, np.inf, np.nan]])
    coder, codes = Coder(1), np.empty((len(values), 2), np.uint64)
    scale = 0.5, 2.0, -9.0, 9.0
    coder.add(b"", None, "number", first_bin=5, edges=tuple(edges), scale=scale, cycles=[(3, 2, 7)])
    for column in (cells_from(list(map(repr, values.tolist()))), (None, None, values, False)):
        Coded(coder, [column], "", codes)
        low, high, parts, _ = codes.view(np.uint32).T.copy()
        assert (low - 5).tolist() == [*np.searchsorted(edges, values[:-1], "right"), count + 1]
        standard = np.nan_to_num((values.clip(-9, 9) - 0.5) / 2).astype(np.float32)
        assert high.view(np.float32).tolist() == standard.tolist()
        assert (parts - 3).tolist() == [*(values[:-3] // 2 % 7), 7, 7, 7]


def test_own_keys_come_from_cells_dictionaries_and_values():
    numbers, coder = np.random.default_rng(0).integers(0, 9, 300), Coder(3)
    for prefix in ("a=", "b" * 99, "c="):
        coder.add(prefix.encode(), (1, 2, 0, ""))
    digits, indices = cells_from(list("012345678")), numbers.astype(np.int32)
    columns = [
        digits.take(numbers),
        (digits, indices, None, False),
        (None, None, numbers + 0.5, False),
    ]
    codes = np.empty((300, 3), np.uint64)
    coded = Coded(coder, columns, "", codes)
    for place, prefix in enumerate(("a=", "b" * 99, "c=")):
        names = [f"{prefix}{number:02}" for number in numbers]
        assert coded.row_names(place).to_pylist() == names
        assert codes[:, place].tolist() == hash_strings(names).tolist()
    places = np.arange(len(coded.keys))[::-1].copy()
    assert coded.names(places).hash().tolist() == coded.keys[::-1].tolist()
    with pytest.raises(IndexError):
        Coded(coder, [(digits, indices + 1, None, False)] * 3, "", codes)


@pytest.mark.parametrize("pool", [1, 40, 5000, 10**6])
def test_cells_that_repeat_get_the_codes_that_each_would_alone(pool):
    rng, coder = np.random.default_rng(pool), Coder(3)
    picks = (pool ** rng.random(3000)).astype(int) if pool < 10**6 else rng.permutation(3000)
    # Neighbours differ only in their length, or in their last bytes.
    words = ["\0" * (pick % 21) + str(pick // 42) * (pick % 42 > 20) for pick in picks.tolist()]
    columns = [
        cells_from(words),
        cells_from(list(map(str, picks))),
        (None, None, -1.0 * picks, False),
    ]
    coder.add(b"a=", (0, 0, 0, ""))
    for prefix in b"b=", b"c=":
        coder.add(
            prefix, (1, 0, 0, ""), "number", first_bin=0, edges=(-9, 3), scale=(1, 2, -50, 50)
        )
    found, alone = np.empty((2, 3000, 5), np.uint64)
    coded = Coded(coder, columns, "", found)
    every = Coded(coder, columns, "", alone, np.empty((3000, 3)))  # raw numbers are read one by one
    np.testing.assert_array_equal(found, alone)
    assert found[:, 0].tolist() == hash_strings([f"a={word}" for word in words]).tolist()
    assert (set(coded.keys), list(coded.marks)) == (set(every.keys), list(every.marks))
    assert (len(coded.keys) < 0.7 * len(every.keys)) == (pool < 10**6)


def test_repeats_within_a_row_are_marked():
    rng = np.random.default_rng(0)
    rows, keys = np.sort(rng.integers(0, 20, 300)), rng.integers(0, 9, 300)
    firsts = np.sort(np.unique(rows * 9 + keys, return_index=True)[1])
    assert np.flatnonzero(first_in_row(rows, keys.astype(np.uint64))).tolist() == firsts.tolist()


def test_codes_become_sparse_rows():
    rng, keys = np.random.default_rng(0), np.array([70, 80, 90], np.uint64)
    codes = np.column_stack([rng.integers(0, 2, 150, np.uint64), rng.choice(keys, 150)])
    order = rng.permutation(150).astype(np.uint32)
    bin_keys = np.array([[1, 2, 3, 3], [4, 4, 4, 1]], np.uint64)
    codes = codes[:, [1, 0, 0, 1]].copy()
    codes[:, 2] |= np.uint64(int(np.float32(2.5).view(np.uint32)) << 32)
    kinds, fields = np.uint8([KEY, BIN, VALUED_BIN, KEY]), np.uint16([0, 0, 1, 2])
    values, value_keys = np.float32([3, 1, 4, 5]), np.uint64([0, 0, 9, 0])
    _, *found = expand(
        codes, order, kinds, fields, values, value_keys, bin_keys, np.zeros(150, np.int64)
    )
    expected = []
    for key, bin, _, _ in codes[order].tolist():
        own = [[1, 2, 3], [4]][bin]
        expected += [(key, 3, 0), *((it, 1, 0) for it in own), *((it, 4, 1) for it in own)]
        expected += [(9, 2.5, 1), (key, 5, 2)]
    assert list(zip(*(part.tolist() for part in found), strict=True)) == expected
