"""Dense arrays."""

import numpy as np
import pytest
from layouts import run_job
from numpy.testing import assert_array_equal

import mpips


def test_any_shape_and_type_is_put_pushed_and_pulled(ps):
    cases = zip([(), 1, (0, 3), (7, 11, 3)], ["float32", "int32", "float64", "int64"], strict=True)
    for shape, dtype in cases:
        array = ps.array(dtype, shape, dtype)
        values = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        assert (array.name, array.shape, array.dtype) == (dtype, values.shape, dtype)
        assert_array_equal(array.pull(), np.zeros(shape, dtype), strict=True)
        ps.barrier()
        if ps.rank == ps.size - 1:
            array.put(values)
            assert_array_equal(array.pull(), values)
        ps.barrier()
        array.push(np.array(values, order="F"))
        ps.barrier()

        out = np.empty(shape, dtype)
        assert array.pull(out) is out
        assert_array_equal(out, values * (ps.size + 1))


def test_concurrent_pushes_are_exact_and_each_slice_is_whole(ps):
    servers = len(ps.stats()["servers"])
    for optimizer, sign in (None, 1), (mpips.optim.SGD(1), -1):
        array = ps.array(str(optimizer), (servers, 20_000), optimizer=optimizer)
        for pushes in range(1, 16):
            array.push(np.full(array.shape, sign))
            slices = array.pull()
            assert (slices == slices[:, :1]).all()
            assert slices.min() >= pushes
        ps.barrier()

        assert (array.pull() == 15 * ps.size).all()


def test_bad_calls_are_refused_and_change_nothing(ps):
    array = ps.array("layer", (4, 6))
    poisoned = np.ones((4, 6))
    poisoned[3, 5] = np.nan
    for values in poisoned, np.ones((6, 4)), np.ones(5):
        with pytest.raises(ValueError, match="layer"):
            array.push(values)
    with pytest.raises(ValueError):
        ps.array("other", 3 + ps.rank)
    with pytest.raises(ValueError, match="layer"):
        ps.table("layer")
    ps.barrier()

    assert not array.pull().any()


def test_first_values_do_not_depend_on_the_layout():
    given = np.arange(12.0).reshape(3, 4)

    def work(ps):
        assert_array_equal(ps.array("given", (3, 4), init=given).pull(), given)
        return ps.array("drawn", (50, 101), init=mpips.initializers.Normal(2)).pull()

    (alone,) = run_job(work, workers=1)
    spread = run_job(work, workers=2, servers=3)

    assert alone.std() == pytest.approx(2, rel=0.05)
    assert_array_equal(spread, [alone, alone])


def test_many_pushes_in_a_bsp_step_take_little_memory_and_give_the_same_bits():
    size = 1 << 16
    pushes = np.random.default_rng(0).normal(size=(40, size)).astype(np.float32)

    def work(ps):
        array = ps.array("layer", size, consistency=mpips.BSP())
        for push in np.random.default_rng(ps.size).permutation(pushes)[ps.rank :: ps.size]:
            array.put(push)
            array.push(push)
        array.put(np.full(size, ps.size - ps.rank))
        ps.clock()
        return array.pull()

    # The 80 writes have 20 MiB.
    (alone,) = run_job(work, workers=1, server_memory="10M")
    spread = run_job(work, workers=3, servers=1, server_memory="10M") + run_job(work, workers=4)

    assert_array_equal(spread, [alone] * 7)
    assert_array_equal(alone, 1 + pushes.sum(axis=0, dtype=np.float64).astype(np.float32))


@pytest.mark.parametrize("init", [mpips.initializers.Normal(1), np.arange(6.0).reshape(2, 3)])
def test_clearing_gives_back_the_first_values_and_forgets_the_state(ps, init):
    array = ps.array("a", (2, 3), optimizer=mpips.optim.Adagrad(1), init=init)
    first, stepped = array.pull(), []
    for _ in range(2):
        ps.barrier()
        array.push(np.ones((2, 3)))
        ps.barrier()
        stepped.append(array.pull())
        ps.clear(array)
        assert np.array_equal(array.pull(), first)
    assert np.array_equal(*stepped)
