"""The kernels of implicit feedback against plain NumPy, and the reading of pairs."""

import numpy as np
import pyarrow as pa
import pytest

from mpips._kernels.models.alternation import Problems
from mpips._models.mf.least_squares import Basis
from mpips._models.mf.pairs import Collector
from mpips.data import read
from mpips.data._formats import PAIRS
from mpips.errors import InputError


@pytest.mark.parametrize("dim", [1, 5, 32, 64, 70])
def test_conjugate_gradients_reach_the_least_squares_solution(dim):
    random = np.random.default_rng(dim)
    offsets = np.cumsum([0, 1, 0, 7, 1500, 90])
    others = random.normal(size=(200, dim)).astype(np.float32)
    columns = random.integers(200, size=offsets[-1], dtype=np.int32)
    weights, targets = random.random((2, offsets[-1]), np.float32) * 20
    penalties, gram = random.random(5, np.float32) + 1, others.T.astype(float) @ others

    expected, lowest = np.zeros((5, dim)), 0
    for row, pairs in enumerate(map(slice, offsets[:-1], offsets[1:])):
        chosen = others[columns[pairs]].astype(float)
        matrix = gram + (chosen.T * weights[pairs]) @ chosen + penalties[row] * np.eye(dim)
        expected[row] = np.linalg.solve(matrix, targets[pairs] @ chosen)
        lowest -= expected[row] @ matrix @ expected[row]

    problems, basis = Problems(offsets, columns, weights, targets, penalties), Basis(gram)
    np.testing.assert_allclose(basis.solved(problems, 5, others), expected, atol=1e-4)
    start = random.normal(0, 0.1, (5, dim)).astype(np.float32)
    assert basis.improved(problems, start, others, 99)[1] == pytest.approx(lowest, rel=1e-3)
    with pytest.raises(IndexError):
        basis.solved(problems, 5, others[:100])


def test_pairs_are_grouped_and_their_repeats_summed():
    random, collector = np.random.default_rng(0), Collector()
    keys = np.append(random.integers(2**64, size=1500, dtype=np.uint64), np.uint64(0))
    first, second = random.integers(1501, size=9000), random.integers(9, size=9000)
    values, matrix = random.integers(1, 5, 9000), np.zeros((1501, 9))
    np.add.at(matrix, (first, second), values)
    for part in np.array_split(np.arange(9000), 4):
        collector.add(keys[first[part]], second[part].astype(np.uint64), values[part])

    pairs, found = collector.pairs().rows(keys), np.zeros_like(matrix)
    found[np.arange(1501).repeat(pairs.sizes), pairs.key_lists().keys] = pairs.values
    np.testing.assert_array_equal(found, matrix)
    runs = [run.compacted().listed() for run in pairs.in_runs(100, 30)]
    assert max(len(run[0]) for run in runs) <= 100
    for joined, whole in zip(zip(*runs, strict=True), pairs.listed(), strict=True):
        np.testing.assert_array_equal(np.concatenate(joined), whole)


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("1,10\n2,20\n", [1, 1]),
        ("1\t10\t3\r\n2\t20\t0.5\r\n", [3, 0.5]),
        ("1 10 2024-01-01\n2 20 2024-01-02\n", [1, 1]),
        ("item;user\n10;1\n20;2\n", [1, 1]),
        ("user,item,timestamp\n1,10,99\n2,20,98\n", [1, 1]),
        ("user,item,country\n1,10,no\n2,20,se\n", [1, 1]),
        ("user,item,session_id\n1,10,7\n2,20,8\n", [1, 1]),
        ("user,item,n\n1,10,7\n2,20,8\n", [7, 8]),
        ("Clicks,user,device,item\n3,1,5,10\n4,2,5,20\n", [3, 4]),
    ],
)
def test_the_count_is_optional(tmp_path, text, counts):
    (tmp_path / "pairs.txt").write_text(text)
    (batch,) = read(tmp_path / "pairs.txt", format=PAIRS)
    assert (batch.keys.tolist(), batch.labels.tolist()) == ([1, 10, 2, 20], counts)


def test_a_negative_count_is_a_bad_line(tmp_path):
    (tmp_path / "pairs.csv").write_text("user,item,count\na,b,1\nc,d,-2\ne,f,1\n")
    table = pa.table({"user": list("ace"), "item": list("bdf"), "count": [1, -2, 1]})
    for data, place in ((tmp_path / "pairs.csv", "line 3"), (table, "row 2")):
        with pytest.raises(InputError, match=f"{place}.*'-2' is negative"):
            list(read(data, format=PAIRS))
        (batch,) = read(data, format=PAIRS, skip_bad_lines=True)
        assert batch.kept["item"].cast("string").to_pylist() == ["b", "f"]
