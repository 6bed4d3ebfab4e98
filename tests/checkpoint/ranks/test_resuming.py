"""Resuming is continuing. Six ranks, so that the numbers of servers and workers both change."""

import numpy as np
import pytest
from mpi4py import MPI

import mpips
from mpips import optim

pytestmark = pytest.mark.mpi(min_size=6)


class RunningMean(optim.Rule):
    push_dim, state_dim = 3, 1

    def step(self, values, state, pushed):
        state += 1
        values += (pushed - values) / state


OPTIMIZERS = {
    "none": None,
    "sgd": optim.SGD(0.1),
    "momentum": optim.SGD(0.1, momentum=0.9),
    "adagrad": optim.Adagrad(0.1),
    "row/adagrad": optim.RowAdagrad(0.1),
    "adam": optim.Adam(0.1),
    "ftrl": optim.FTRL(0.1, l1=0.01, l2=0.1),
    "assign": optim.Assign(),
    "rule": RunningMean(),
}


def train_until(last_step):
    def train(ps):
        settings = {"init": mpips.initializers.Normal(1), "consistency": mpips.BSP()}
        tables = [ps.table(name, 3, optimizer=o, **settings) for name, o in OPTIMIZERS.items()]
        arrays = [
            ps.array(f"dense {name}", (5, 2), optimizer=optimizer, **settings)
            for name, optimizer in OPTIMIZERS.items()
            if name != "rule"
        ]
        while ps.step < last_step:
            if ps.step == 4:
                tables[3].set_lr(0.05)
                arrays[5].set_lr(0.02)
            if ps.rank < 2:
                rng = np.random.default_rng([ps.step, ps.rank])
                keys = rng.integers(-30, 30, 20)
                for table in tables:
                    table.push(keys, 0.1 * table.pull(keys) + rng.normal(size=(20, 3)))
                for array in arrays:
                    array.push(0.1 * array.pull() + rng.normal(size=(5, 2)))
            ps.clock()

    return train


def test_twenty_steps_equal_ten_and_ten_bit_for_bit(mpi_tmp_path):
    whole, pieces = mpi_tmp_path / "whole", mpi_tmp_path / "pieces"
    mpips.run(train_until(20), servers=2, seed=5, checkpoint_dir=whole)
    # The saved seed must win over the later ones.
    for servers, last_step, seed in (2, 10, 5), (3, 15, 6), (1, 20, 7):
        mpips.run(train_until(last_step), servers=servers, seed=seed, checkpoint_dir=pieces)
    expected, actual = mpips.load(whole), mpips.load(pieces)
    assert actual.step == 20
    for name, member in expected.items():
        keys = [np.arange(-40, 40)] if name in OPTIMIZERS else []
        assert member.pull(*keys).any()
        np.testing.assert_array_equal(actual[name].pull(*keys), member.pull(*keys), err_msg=name)


@pytest.mark.parametrize("keys", [[], [2**64 - 1]], ids=len)
def test_empty_shards_are_saved_and_restored(keys, mpi_tmp_path):
    def work(ps):
        table, array = ps.table("t"), ps.array("a", 1)
        table.push(keys, np.ones(len(keys)))
        array.push([1])
        ps.barrier()
        return len(table), table.pull(keys).sum(), array.pull()[0]

    mpips.run(work, servers=4, checkpoint_dir=mpi_tmp_path)
    found = mpips.run(work, servers="colocated", checkpoint_dir=mpi_tmp_path)
    assert found == (len(keys), 7 * len(keys), 7)


def test_a_save_straight_after_asynchronous_inserts_holds_whole_rows(mpi_tmp_path):
    keys, gradient = np.arange(40_000), np.ones((2000, 8))

    def insert(ps):
        table = ps.table("t", 8, optimizer=optim.SGD(1, momentum=0.5))
        for batch in keys.reshape(20, -1)[ps.rank :: ps.size]:
            table.push_async(batch, gradient)
        ps.checkpoint("inserted")

    for servers in 2, "colocated":
        mpips.run(insert, servers=servers, checkpoint_dir=mpi_tmp_path)
    table = mpips.load(mpi_tmp_path, "inserted")["t"]
    assert len(table) == len(keys)
    assert (table.pull(keys) == -2.5).all()  # -2 had the momentum been lost


def test_what_a_resumed_job_does_not_declare_is_kept(mpi_tmp_path):
    def first(ps):
        ps.table("t").put([1], [5])
        ps.array("a", 3).put([1, 2, 3])

    mpips.run(first, servers=2, checkpoint_dir=mpi_tmp_path)
    mpips.run(lambda ps: ps.table("u").put([1], [6]), servers=3, checkpoint_dir=mpi_tmp_path)
    model = mpips.load(mpi_tmp_path)
    assert (model["t"].pull(1), model["u"].pull(1), model["a"][2]) == (5, 6, 3)


def test_old_states_can_be_read_after_their_checkpoint_is_dropped(mpi_tmp_path):
    def first(ps):
        ps.state["mine"] = np.arange(ps.rank + 1)
        for _ in range(ps.rank):
            ps.clock()
        return len(ps.restored)

    def second(ps):
        start = ps.step
        for _ in range(3):
            ps.checkpoint()
        return start, [len(state["mine"]) for state in ps.restored]

    assert not mpips.run(first, servers=1, checkpoint_dir=mpi_tmp_path)
    found = mpips.run(second, servers="colocated", checkpoint_dir=mpi_tmp_path)
    assert found == (3, [1, 2, 3, 4])


def test_a_damaged_shard_means_the_checkpoint_before(mpi_tmp_path):
    def work(ps):
        table = ps.table("t")
        before = table.pull([1])[0, 0]
        ps.checkpoint()
        table.put([1], [before + 1])
        return before

    mpips.run(work, servers=3, checkpoint_dir=mpi_tmp_path)
    if MPI.COMM_WORLD.rank == 0:
        shard = mpi_tmp_path / "latest" / "shard-00002.h5"
        shard.write_bytes(shard.read_bytes()[::-1])
    MPI.COMM_WORLD.Barrier()
    assert mpips.run(work, servers="colocated", checkpoint_dir=mpi_tmp_path) == 0
