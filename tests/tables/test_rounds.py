"""When a node's round leaves."""

from mpips._server.rounds import RoundTimer


def timer_after(parcels, awaited=True):
    timer = RoundTimer({0, 1, 2}, 0)
    for worker in parcels:
        assert not timer.round_leaves(0)
        timer.parcel_came(worker, awaited, 0)
    return timer


def test_it_leaves_with_a_pull_for_each_worker_whoever_made_them():
    assert timer_after([0, 1, 2]).round_leaves(0)
    assert timer_after([0, 1, 1]).round_leaves(0)


def test_pushes_alone_do_not_pile_up():
    assert timer_after([0] * 9, awaited=False).round_leaves(0)


def test_a_missing_worker_delays_one_round_and_is_then_left_out_until_it_is_back():
    timer = timer_after([0, 1])
    assert timer.round_leaves(0.1)
    timer.round_returned(0.1)
    for workers in [0, 1], [2, 0, 1]:
        for worker in workers:
            assert not timer.round_leaves(0.1)
            timer.parcel_came(worker, True, 0.1)
        assert timer.round_leaves(0.1)
        timer.round_returned(0.1)


def test_a_slow_worker_does_not_set_the_pace():
    """Worker 0 computes for 1 ms and waits for its pull. Worker 1 pulls every 30 ms."""
    timer, steps, waiting = RoundTimer({0, 1}, 0), 0, False
    for now in (millisecond / 1000 for millisecond in range(3000)):
        if not waiting:
            timer.parcel_came(0, waiting := True, now)
        if round(now * 1000) % 30 == 0:
            timer.parcel_came(1, True, now)
        if timer.round_leaves(now):
            timer.round_returned(now)
            steps, waiting = steps + 1, False
    assert steps > 2500
