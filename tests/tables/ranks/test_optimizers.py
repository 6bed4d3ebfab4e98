"""Optimizers and rules, through tables and arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference_optimizers import OPTIMIZERS, ReferenceRows

import mpips
from mpips import optim


def test_tables_follow_the_formulas(ps):
    random = np.random.default_rng(ps.rank)
    for name, optimizer in OPTIMIZERS.items():
        for dim, dtype, tolerance in (1, "float32", 1e-4), (19, "float64", 1e-10):
            table = ps.table(f"{name} {dim}", dim, dtype, optimizer=optimizer)
            reference = ReferenceRows(optimizer, 30, dim)
            for step in range(10):
                if step == 6 and name not in ("assign", "ftrl"):
                    table.set_lr(0.02)
                    reference.lr = 0.02
                keys = random.integers(30, size=25)
                gradients = random.normal(size=(25, dim))
                table.push(keys + 100 * ps.rank, gradients)
                reference.push(keys, gradients)

            found = table.pull(np.arange(30) + 100 * ps.rank)
            assert_allclose(found, reference.values, atol=tolerance, err_msg=table.name)


def test_arrays_follow_the_formulas(ps):
    random = np.random.default_rng(0)
    for name, optimizer in OPTIMIZERS.items():
        array = ps.array(name, (5, 7), "float64", optimizer=optimizer)
        reference = ReferenceRows(optimizer, 35, 1)
        for step in range(6):
            if step == 4 and name not in ("assign", "ftrl"):
                array.set_lr(0.02)
                reference.lr = 0.02
            gradient = random.normal(size=(5, 7))
            if step % ps.size == ps.rank:
                array.push(gradient)
            reference.push(np.arange(35), gradient.reshape(35, 1))
            ps.barrier()

        assert_allclose(array.pull(), reference.values.reshape(5, 7), atol=1e-10, err_msg=name)


def test_repeated_keys_take_one_step_and_an_empty_batch_none(ps):
    table = ps.table("t", dtype="float64", optimizer=optim.Adagrad(1, eps=0))
    if ps.rank == 0:
        table.push([7, 3, 7], [1, 2, 4])
        table.push([], [])
        table.push([7], [12])
    ps.barrier()

    assert_allclose(table.pull([7, 3])[:, 0], [-1 - 12 / 13, -1])


def test_a_row_continues_from_what_was_put_or_first_drawn(ps):
    for name, optimizer in OPTIMIZERS.items():
        if name == "assign":
            continue
        table = ps.table(name, 2, "float64", optimizer=optimizer, init=mpips.initializers.Normal(1))
        used, fresh, drawn = keys = np.arange(3) + 10 * ps.rank
        start = table.pull(drawn)
        table.push([used], [[5, -5]])
        table.put([used, fresh], [start, start])
        table.push(keys, np.zeros((3, 2)))
        assert_allclose(table.pull(keys), [start] * 3, atol=1e-12, err_msg=name)
        table.push(keys, np.ones((3, 2)))
        assert_allclose(table.pull(keys), [table.pull(fresh)] * 3, atol=1e-12, err_msg=name)
        assert (table.pull(fresh) < start).all()


def test_a_deleted_row_forgets_its_state(ps):
    table = ps.table("t", optimizer=optim.SGD(1, momentum=0.5))
    table.push([ps.rank], [8])
    table.delete([ps.rank])
    table.push([ps.rank], [1])

    assert table.pull(ps.rank) == -1


def test_bad_rates_are_refused(ps):
    plain, stepped = ps.table("plain"), ps.table("stepped", optimizer=optim.SGD(1))
    for table, lr in (plain, 0.1), (stepped, -1), (stepped, np.nan), (stepped, ps.rank):
        with pytest.raises(ValueError):
            table.set_lr(lr)
    stepped.push([ps.rank], [1])

    assert stepped.pull(ps.rank) == -1


def test_a_rule_sees_summed_pushes_and_keeps_state(ps):
    class WeightedMean(optim.Rule):
        push_dim, state_dim = 2, 2

        def __init__(self, scale):
            self.scale = scale

        def step(self, values, state, pushed):
            state += pushed
            values[:] = self.scale * state[:, :1] / state[:, 1:]

    keys = np.arange(300)
    for consistency in mpips.ASP(), mpips.BSP(), mpips.SoftSync(2):
        settings = {"optimizer": WeightedMean(3), "consistency": consistency}
        table = ps.table(f"table {consistency}", 1, "float64", **settings)
        array = ps.array(f"array {consistency}", 300, "float64", **settings)
        pushed = np.column_stack([keys * (ps.rank + 1), np.ones(300)])
        for _ in range(5):
            table.push(np.tile(keys, 2), np.tile(pushed, (2, 1)))
            array.push(pushed)
        ps.barrier()

        assert_array_equal(table.pull(keys)[:, 0], 3 * keys * (ps.size + 1) / 2)
        assert_array_equal(array.pull(), 3 * keys * (ps.size + 1) / 2)
