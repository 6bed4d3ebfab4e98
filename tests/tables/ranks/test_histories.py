"""No read breaks its model's guarantee, and the checker notices one that does."""

import os
from itertools import chain

import numpy as np
import pytest
from histories import KEYS, Read, Script, act, violations
from layouts import run_job

import mpips
from mpips import ASP, BSP, SSP, SoftSync

SEEDS = list(map(int, os.environ.get("HISTORY_SEEDS", "0").split()))


def record(layout, model, seed, *, threads=1, dense=False, **settings):
    script = Script(seed, layout["workers"] * threads, dense)
    sign = 1
    if isinstance(model, SoftSync):
        settings["optimizer"], sign = mpips.optim.SGD(1), -1

    def work(ps):
        shape = (len(KEYS), 2 * script.actors) if dense else 2 * script.actors
        target = (ps.array if dense else ps.table)("t", shape, consistency=model, **settings)

        def play(thread):
            return act(ps, target, script, ps.rank * threads + thread, sign)

        reads = list(chain(*ps.threads(play, threads))) if threads > 1 else play(0)
        if ps.rank == 0:  # the others retire
            ps.barrier()
            final = target.pull() if dense else target.pull(KEYS)
            np.testing.assert_array_equal(final, np.tile(script.all_pushes(), 2))
        return reads

    return list(chain(*run_job(work, **layout))), script


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (ASP(), {}),
        (ASP(), {"threads": 2}),
        (ASP(), {"dense": True}),
        (SSP(0), {}),
        (SSP(2), {"threads": 2}),
        (SSP(1), {"dense": True}),
        (SSP(0), {"cache_rows": 100}),
        (SSP(3), {"cache_rows": 5}),
        (SSP(2), {"cache_rows": 100, "threads": 3}),
        (SSP(1), {"cache_rows": 7, "threads": 2}),
        (BSP(), {}),
        (BSP(2), {}),
        (BSP(1), {"threads": 2}),
        (BSP(1), {"dense": True}),
        (SoftSync(2), {}),
        (SoftSync(2), {"dense": True}),
    ],
    ids=str,
)
def test_no_read_breaks_the_guarantee(layout, model, settings, seed):
    assert violations(*record(layout, model, seed, **settings), model) == []


@pytest.mark.parametrize(("run", "promised"), [(SSP(2), SSP(1)), (BSP(1), BSP(0))], ids=str)
def test_a_bound_that_is_one_clock_too_loose_is_caught(run, promised):
    layout = {"workers": 3}

    assert any(violations(*record(layout, run, seed), promised) for seed in range(10))


def test_lost_repeated_and_torn_pushes_are_caught():
    script = Script(0, actors=2, dense=True)

    def broken_rules(row):
        return " ".join(violations([Read(0, 2, False, KEYS[:1], np.array([row]))], script, SSP(1)))

    assert broken_rules([3, 1, 3, 1]) == ""
    assert "whole rows" in broken_rules([3, 1, 3, 3])
    assert "in order" in broken_rules([3, 5, 3, 5])
    assert "its own" in broken_rules([1, 1, 1, 1])
    assert "every old" in broken_rules([3, 0, 3, 0])
