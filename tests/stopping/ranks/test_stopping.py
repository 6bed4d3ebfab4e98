"""A save that falls due stops every kind of job, at a consistent cut, without a deadlock."""

import os
import shutil
import signal
import time
from contextlib import suppress
from types import SimpleNamespace

import counting_job
import numpy as np
import pytest
from mpi4py import MPI

import mpips

pytestmark = pytest.mark.mpi(min_size=4)
WORLD = MPI.COMM_WORLD
layouts = pytest.mark.parametrize("servers", [1, "colocated"])
MODELS = {"asp": mpips.ASP(), "ssp": mpips.SSP(1), "bsp": mpips.BSP(), "lag": mpips.BSP(2)}


def warn():
    signal.raise_signal(signal.SIGUSR1)


def stopped(work, folder, **settings):
    """Run a job that never ends by itself, and return the one checkpoint that it leaves."""
    with pytest.raises(mpips.Preempted) as stop:
        mpips.run(work, checkpoint_dir=folder, **settings)
    assert stop.value.code == 75
    assert (folder / "resume").exists() and len(list(folder.glob("step-*"))) == 1
    return mpips.load(folder)


def forever(ps, table, each_step):
    while True:
        table.pull([0])
        table.push([ps.rank], [1])
        ps.state["steps"] = ps.step + 1
        each_step()
        ps.clock()


def steps_taken(model):
    steps = [state["steps"] for state in model.states]
    assert model["t"].pull(np.arange(len(steps)))[:, 0].tolist() == steps
    return steps


@layouts
@pytest.mark.parametrize("tie", ["ssp", "bsp", "lag", "comm", "allreduce"])
def test_workers_in_lock_step_stop_at_one_clock(tie, servers, mpi_tmp_path):
    def work(ps):
        def each_step():
            if tie == "comm":
                ps.comm.allreduce(1)
            if tie == "allreduce":
                ps.allreduce(1)
            if ps.rank == 1:
                time.sleep(0.002)  # the others are then blocked in a read, or in MPI
                if ps.step in (3, 4):
                    warn()

        forever(ps, ps.table("t", consistency=MODELS.get(tie, mpips.ASP())), each_step)

    assert len(set(steps_taken(stopped(work, mpi_tmp_path, servers=servers)))) == 1


@layouts
@pytest.mark.parametrize("tie", ["comm", "ssp"])
def test_a_worker_that_is_blocked_many_clocks_ahead_is_caught_up_with(tie, servers, mpi_tmp_path):
    def work(ps):
        table = ps.table("t", consistency=mpips.SSP(40) if tie == "ssp" else mpips.ASP())

        def each_step():
            if ps.rank == 0 and ps.step == 39:
                ps.comm.send("far ahead", 1)
            if tie == "comm" and ps.step % 40 == 39:
                ps.comm.allreduce(1)
            if ps.rank == 1 and ps.step == 1:
                ps.comm.recv(source=0)
                warn()
                time.sleep(0.05)

        forever(ps, table, each_step)

    assert len(set(steps_taken(stopped(work, mpi_tmp_path, servers=servers)))) == 1


def test_workers_whose_clocks_can_never_meet_still_stop(mpi_tmp_path):
    def work(ps):
        def each_step():
            if ps.step % (ps.rank + 1) == 0:
                ps.comm.allreduce(1)
            if ps.step == 20:
                warn()

        forever(ps, ps.table("t"), each_step)

    assert len(set(steps_taken(stopped(work, mpi_tmp_path)))) > 1


@pytest.mark.parametrize("leave", ["barrier", "return"])
def test_a_step_that_some_workers_have_written_is_never_cut(leave, mpi_tmp_path):
    def work(ps):
        table = ps.table("t", consistency=mpips.BSP())
        if ps.rank == 1:
            ps.comm.Barrier()  # the others have written by now
            warn()
            table.pull([0])
            time.sleep(0.05)
        ps.clock()
        table.push([0], [1])
        if ps.rank != 1:
            ps.comm.Barrier()
        if leave == "barrier":
            ps.barrier()

    with suppress(mpips.Preempted):
        mpips.run(work, checkpoint_dir=mpi_tmp_path)
    assert mpips.load(mpi_tmp_path)["t"].pull(0) == 4


@pytest.mark.parametrize("model", ["asp", "bsp"])
def test_every_thread_stops(model, mpi_tmp_path):
    def work(ps):
        table = ps.table("t", consistency=MODELS[model])
        steps = ps.state["steps"] = [0, 0, 0]

        def run(thread):
            while thread or ps.step < 2:
                table.pull([0])
                table.push([3 * ps.rank + thread], [1])
                steps[thread] += 1
                if (ps.rank, thread, ps.step) == (1, 1, 5):
                    os.kill(os.getpid(), signal.SIGUSR1)
                ps.clock()

        ps.threads(run, 3)

    saved = stopped(work, mpi_tmp_path)
    steps = np.array([state["steps"] for state in saved.states])
    np.testing.assert_equal(saved["t"].pull(np.arange(12)).reshape(4, 3), steps)
    assert model == "asp" or (steps[:, 1:] == saved.step).all()


@layouts
def test_free_running_workers_need_not_catch_up(servers, mpi_tmp_path):
    def work(ps):
        def each_step():
            time.sleep(0.1 if ps.rank else 0)
            if ps.rank and ps.step == 1:
                warn()

        forever(ps, ps.table("t"), each_step)

    fast, slow, *_ = steps_taken(stopped(work, mpi_tmp_path, servers=servers))
    assert fast > slow


@layouts
@pytest.mark.parametrize("model", ["asp", "bsp"])
@pytest.mark.parametrize("collective", ["allreduce", "table", "barrier", "checkpoint"])
def test_a_worker_in_another_collective_only_postpones(collective, model, servers, mpi_tmp_path):
    def work(ps):
        table = ps.table("t", consistency=MODELS[model])
        if ps.rank == 1:
            warn()
            for _ in range(5):
                time.sleep(0.01)
                ps.clock()
        arguments = {"allreduce": [1], "table": ["u"]}.get(collective, [])
        getattr(ps, collective)(*arguments)
        while True:
            table.pull([0])
            ps.clock()

    with pytest.raises(mpips.Preempted):
        mpips.run(work, servers=servers, checkpoint_dir=mpi_tmp_path)
    assert "t" in mpips.load(mpi_tmp_path)


@layouts
@pytest.mark.parametrize("model", ["asp", "bsp"])
def test_a_retired_worker_keeps_its_state_and_can_pass_on_a_signal(model, servers, mpi_tmp_path):
    def work(ps):
        table = ps.table("t", consistency=MODELS[model])
        ps.state["steps"] = 0
        if ps.rank:
            forever(ps, table, lambda: time.sleep(0.001))
        signal.signal(signal.SIGALRM, lambda *_: warn())
        signal.setitimer(signal.ITIMER_REAL, 0.1)

    assert steps_taken(stopped(work, mpi_tmp_path, servers=servers))[0] == 0


@layouts
def test_a_job_of_barriers_stops_at_its_time_limit(servers, mpi_tmp_path):
    def work(ps):
        while True:
            ps.barrier()

    stopped(work, mpi_tmp_path, servers=servers, time_limit="100.1s", time_margin=100)


def test_a_signal_during_a_save_stops_the_job_too(mpi_tmp_path):
    class Warns:
        def state_dict(self):
            warn()
            return {}

    def work(ps):
        ps.state["warns"] = Warns()
        forever(ps, ps.table("t"), lambda: None)

    with pytest.raises(mpips.Preempted):
        mpips.run(work, checkpoint_dir=mpi_tmp_path, checkpoint_every=0.02)
    assert min(steps_taken(mpips.load(mpi_tmp_path))) > 0


@pytest.mark.parametrize("model", MODELS)
def test_no_row_is_skipped_or_repeated(model, mpi_tmp_path):
    rows, data, folder = 1501, mpi_tmp_path / "rows.svm", mpi_tmp_path / "run"
    if WORLD.rank == 0:
        counting_job.write_rows(data, rows)
    WORLD.Barrier()

    def work(ps, stop):
        def after_push():
            if stop:
                warn()
                time.sleep(0.005)

        counting_job.count(ps, data, 3, MODELS[model], after_push, batch_size=23)

    totals = []
    for servers in "colocated", 2, 1, "colocated":
        with suppress(mpips.Preempted):
            mpips.run(lambda ps: work(ps, True), servers=servers, checkpoint_dir=folder)
        totals.append(counting_job.checked_counts(folder, rows).sum())
        WORLD.Barrier()
    mpips.run(lambda ps: work(ps, False), servers=1, checkpoint_dir=folder, checkpoint_every=0.01)
    assert 0 < totals[0] < 3 * rows
    assert (counting_job.checked_counts(folder, rows) == 3).all()
    assert not (folder / "resume").exists()


@pytest.mark.parametrize("model", ["bsp", "lag"])
def test_a_worker_that_keeps_slowing_is_still_saved_at_the_others_clock(model, mpi_tmp_path):
    def work(ps):
        def each_step():
            if ps.rank == 1 and ps.step == 50:
                warn()
            if ps.rank == 1 and ps.step >= 50:
                time.sleep(min(0.15 * 2 ** (ps.step - 50), 0.3))

        forever(ps, ps.table("t", consistency=MODELS[model]), each_step)

    assert len(set(steps_taken(stopped(work, mpi_tmp_path)))) == 1


def test_the_root_of_a_broadcast_is_not_saved_ahead_of_the_others(mpi_tmp_path):
    def work(ps):
        def each_step():
            time.sleep(0.001)
            ps.comm.bcast(ps.step)
            if ps.rank == 1 and ps.step == 1:
                time.sleep(0.01)
                warn()

        forever(ps, ps.table("t"), each_step)

    assert len(set(steps_taken(stopped(work, mpi_tmp_path)))) == 1


@pytest.mark.parametrize("inside", ["barrier", "checkpoint"])
def test_a_collective_between_a_push_and_its_clock_repeats_no_batch(inside, mpi_tmp_path):
    rows, data, folder = 240, mpi_tmp_path / "rows.svm", mpi_tmp_path / "run"
    if WORLD.rank == 0:
        counting_job.write_rows(data, rows)
    WORLD.Barrier()

    def work(ps):
        seen = ps.table("seen", dtype="int64", consistency=mpips.BSP())
        for batch in ps.dataset("rows", data, batch_size=10).epoch(0):
            seen.push(batch.keys, np.ones(len(batch), np.int64))
            if not ps.restored and ps.step == 1:
                ps.checkpoint("inside") if inside == "checkpoint" else warn()
            if not ps.restored and ps.step <= 2:
                ps.barrier()
                if ps.step == 2:
                    warn()
            ps.clock()

    with pytest.raises(mpips.Preempted):
        mpips.run(work, checkpoint_dir=folder)
    if inside == "checkpoint" and WORLD.rank == 0:
        # As if the job had been killed just after that save.
        tagged = mpips.load(folder, "inside").path
        for later in set(folder.glob("step-*")) - {tagged}:
            shutil.rmtree(later)
        (folder / "latest").unlink()
        (folder / "latest").symlink_to(tagged.name)
    WORLD.Barrier()
    mpips.run(work, checkpoint_dir=folder)
    assert (mpips.load(folder)["seen"].pull(np.arange(rows)) == 1).all()


def test_a_job_that_steps_by_barriers_is_told_of_clock_and_not_saved_within_a_step(
    mpi_tmp_path, caplog
):
    def work(ps):
        table = ps.table("t")
        for step in range(1, 13):
            table.push([ps.rank], [1])
            if step == 2:
                warn()
            ps.barrier()
            ps.state["steps"] = step

    mpips.run(work, checkpoint_dir=mpi_tmp_path)
    assert set(steps_taken(mpips.load(mpi_tmp_path))) == {12}
    assert caplog.text.count("has not called clock()") == (WORLD.rank == 0)


def test_a_row_that_a_state_dict_has_read_expires_from_the_cache(mpi_tmp_path):
    keys = np.arange(40)

    def work(ps):
        table = ps.table("t", dtype="int64", consistency=mpips.SSP(1), cache_rows=100)
        ps.state["reader"] = SimpleNamespace(state_dict=lambda: {"rows": table.pull(keys)})
        ps.checkpoint()
        for _ in range(6):
            table.push(keys, np.ones(40, np.int64))
            ps.clock()
        return table.pull(keys).min()

    assert mpips.run(work, checkpoint_dir=mpi_tmp_path) >= 5 * WORLD.size


def test_a_read_never_misses_a_step_that_another_worker_is_applying():
    def work(ps):
        table, seen = ps.table("t", dtype="int64", consistency=mpips.BSP(1)), []
        for _ in range(6):
            # A long journal takes a while to drop, and the other workers read meanwhile.
            for _ in range(300 if ps.rank == 0 else 0):
                table.push_async([7], [1])
            ps.clock()
            seen += [(ps.step, table.pull([7])[0, 0]) for _ in range(20)]
        return seen

    assert all(total == 300 * (clock - 1) for clock, total in mpips.run(work))
