import os

import numpy as np
import pytest
from mpi4py import MPI
from subgroups import first_ranks

from mpips._transport import limits
from mpips.collectives import allreduce, average

WORLD = MPI.COMM_WORLD
pytestmark = pytest.mark.mpi(min_size=2)
each_algorithm = pytest.mark.parametrize("algorithm", ["mpi", "ring"])


class Counting(MPI.Intracomm):
    sent = 0

    def Isend(self, buffer, *arguments):
        self.sent += buffer.size
        return super().Isend(buffer, *arguments)


def terms(size, shape, dtype):
    return np.random.default_rng(0).integers(0, 12, (size, *shape)).astype(dtype)


@each_algorithm
@pytest.mark.parametrize("chunk_bytes", [1024, 1 << 19])
def test_any_length_and_rank_count(algorithm, chunk_bytes, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", chunk_bytes * WORLD.size)
    for size in range(1, WORLD.size + 1):
        with first_ranks(size) as comm:
            for length in (
                [0, 1, size - 1, size + 1, 1009, 9 * chunk_bytes // 4 + 1] if comm else []
            ):
                every = terms(size, [length], np.float64)
                array = every[comm.rank].copy()
                allreduce(comm, array, algorithm)
                np.testing.assert_array_equal(array, every.sum(axis=0))


@each_algorithm
@pytest.mark.parametrize("dtype", ["f2", "f4", ">f8", "c16", "i1", "i4", "i8", "u8"])
def test_dtypes_and_layouts(algorithm, dtype):
    every = terms(WORLD.size, [6, 5], dtype)
    expected = every.sum(axis=0)
    # Ranks may lay out the same array differently.
    whole = every[WORLD.rank].copy(order="CF"[WORLD.rank % 2])
    strided, scalar = every[WORLD.rank].copy(), np.array(every[WORLD.rank, 0, 0])
    for array in whole, strided[::2], scalar:
        allreduce(WORLD, array, algorithm)
    np.testing.assert_array_equal(whole, expected)
    np.testing.assert_array_equal(strided[::2], expected[::2])
    np.testing.assert_array_equal(strided[1::2], every[WORLD.rank, 1::2])
    assert scalar == expected[0, 0]


@each_algorithm
def test_all_ranks_get_the_same_bits(algorithm):
    array = np.random.default_rng(WORLD.rank).normal(size=300_001).astype(np.float32)
    allreduce(WORLD, array, algorithm)
    assert len(set(WORLD.allgather(array.tobytes()))) == 1


@pytest.mark.parametrize("size", range(2, WORLD.size + 1))
def test_ring_sends_the_least_possible(size):
    with first_ranks(size) as comm:
        for length in [840, 840 * 1000] if comm else []:
            counting = Counting(comm)
            allreduce(counting, np.ones(length, np.float32), "ring")
            assert counting.sent == 2 * length * (size - 1) // size


@each_algorithm
def test_ranks_that_disagree_all_raise(algorithm):
    with pytest.raises(ValueError, match="elements of float64"):
        allreduce(WORLD, np.ones(5 + (WORLD.rank == 1)), algorithm)
    with pytest.raises(ValueError, match="differs from rank"):
        allreduce(WORLD, np.ones(5, "f8" if WORLD.rank else "i8"), algorithm)


def test_unusable_arguments():
    with pytest.raises(ValueError, match="'mpi' or 'ring'"):
        allreduce(WORLD, np.ones(2), "tree")
    with pytest.raises(TypeError, match="not list"):
        allreduce(WORLD, [1.0])
    with pytest.raises(ValueError, match="read-only"):
        allreduce(WORLD, np.broadcast_to(1.0, 3))
    with pytest.raises(TypeError, match="floats, not int64"):
        average(WORLD, [np.ones(2, np.int64)], 1)
    for weight in 0, -WORLD.rank + 0.5, np.nan:
        with pytest.raises(ValueError, match="weights must be"):
            average(WORLD, [np.ones(2)], weight)


def test_average_weights_ranks_and_ignores_those_of_weight_zero():
    shapes = [([3, 4], "f8"), ([], "f8"), ([7], "f4"), ([0], "f4"), ([2], "f2")]
    every = [terms(WORLD.size, *each) for each in shapes]
    arrays = [np.array(each[WORLD.rank] + (0 if WORLD.rank else np.nan)) for each in every]
    average(WORLD, arrays, WORLD.rank)
    for array, each in zip(arrays, every, strict=True):
        expected = np.tensordot(np.arange(WORLD.size), each, 1) / sum(range(WORLD.size))
        np.testing.assert_allclose(array, expected, rtol=4 * np.finfo(array.dtype).eps)


if os.environ.get("MPIPS_HUGE"):

    @each_algorithm
    def test_more_than_two_gibibytes(algorithm):
        array = np.ones(2**31 + 5, np.int8)
        allreduce(WORLD, array, algorithm)
        assert array.min() == array.max() == WORLD.size
