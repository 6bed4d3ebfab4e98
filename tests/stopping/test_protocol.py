"""The stop-and-save protocol, without MPI: simulated jobs, and its timers one by one."""

import math

import pytest
from simulated_jobs import BadCut, Hang, simulate

from mpips._stopping.coordinator import PERIODIC, Coordinator, GiveUp, Report, Resume, Save
from mpips._stopping.safe_points import SafePoints
from mpips._stopping.schedule import SaveSchedule, Times
from mpips._transport.messages import Paused


def test_every_cut_is_consistent_and_the_job_moves_on():
    assert sum(map(simulate, range(400))) > 400


class GivesUpAligning(Coordinator):
    """After five seconds, any cut will do."""

    def pause(self, pause, now):
        if now - self.due_since > 5:
            self.cut._tie = pause.tie = 0
        super().pause(pause, now)


class SavesInAnyBarrier(SafePoints):
    def between_steps(self, writes, holds_batch):
        return True


@pytest.mark.parametrize(
    ("fault", "caught", "words"),
    [
        ({"coordinator": GivesUpAligning, "shape": "uneven"}, BadCut, "BSP|only some workers"),
        ({"safe_points": SavesInAnyBarrier}, BadCut, "without its position"),
        ({"coordinator": GivesUpAligning, "shape": "pipeline"}, Hang, "cannot drain"),
        ({"flushes": False, "shape": "pipeline"}, BadCut, "a checkpoint lacks a gradient"),
    ],
)
def test_the_simulation_catches_a_faulty_protocol(fault, caught, words):
    with pytest.raises(caught, match=words):
        for seed in range(400):
            simulate(seed, **fault)


def test_a_barrier_is_safe_only_between_steps():
    points = SafePoints()
    assert points.between_steps(0, holds_batch=False)
    assert not points.between_steps(0, holds_batch=True)
    points.step_ended(1)
    assert not any(points.between_steps(writes, False) for writes in range(2, 20))
    points.step_ended(19)
    assert points.between_steps(19, False)


def paused(worker, clock, **fields):
    return Paused(worker, 0, clock, clock, 0, math.inf, 0.0, **fields)


def actions(coordinator, now, kind):
    return [action for action in coordinator.decide(now) if isinstance(action, kind)]


def test_a_periodic_save_is_given_up_and_is_more_patient_the_next_time():
    coordinator = Coordinator(3, patience=60)
    coordinator.request(PERIODIC, 0)
    for worker in 0, 2:
        coordinator.pause(paused(worker, 5), 0)
    assert actions(coordinator, 61, GiveUp | Resume | Save) == [
        GiveUp(PERIODIC, [1], 61),
        Resume([(0, 0), (2, 0)]),
    ]
    coordinator.request(PERIODIC, 100)
    assert not actions(coordinator, 219, GiveUp)
    assert actions(coordinator, 221, GiveUp)


def test_a_stop_names_the_missing_worker_early_and_gives_up_at_the_limit():
    coordinator = Coordinator(2, patience=1, deadline=100)
    coordinator.request("SIGUSR1", 0)
    coordinator.pause(paused(0, 5), 0)
    assert actions(coordinator, 6, Report | GiveUp) == [Report([1], 6)]
    assert not actions(coordinator, 99, GiveUp)
    assert actions(coordinator, 101, GiveUp | Save) == [GiveUp("SIGUSR1", [1], 101)]


def test_nobody_is_nudged_past_a_worker_that_cannot_continue():
    coordinator = Coordinator(3, patience=60)
    coordinator.request("SIGTERM", 0)
    coordinator.pause(paused(0, 5), 0)
    coordinator.pause(paused(1, 5, can_continue=False), 0)
    assert not actions(coordinator, 5, Resume | Save)
    coordinator.pause(paused(2, 5), 6)
    assert actions(coordinator, 6, Resume | Save) == [Save("SIGTERM")]


def test_the_period_counts_from_the_end_of_a_save_and_the_limit_wins():
    schedule = SaveSchedule(Times(10, 60, 15), servers=1, now=0)
    assert (schedule.due(9), schedule.due(30)) == (None, "periodic")
    schedule.saved(20, now=30)
    assert (schedule.due(39), schedule.due(45)) == (None, "time limit")


def test_the_default_margin_follows_the_save_time_but_leaves_time_to_work():
    schedule = SaveSchedule(Times(time_limit=36_000), servers=1, now=0)
    margins = []
    for seconds in 100, 200, 10, 10, 10, 10, 10, 10**6:
        schedule.saved(seconds, now=0)
        margins.append(schedule.margin)
    assert margins == [420, 720, 720, 720, 720, 720, 150, 5 * 3600]
    assert SaveSchedule(Times(), servers=1, now=0).due(10**9) == PERIODIC


@pytest.mark.parametrize("seconds_a_save", [0.01, 3, 200])
def test_by_default_periodic_saves_take_at_most_a_twentieth_of_the_time(seconds_a_save):
    schedule, now, saves = SaveSchedule(Times(), servers=1, now=0), 0.0, 0
    schedule.grown(seconds_a_save * 100e6)
    while saves < 20:
        now += 1
        if schedule.due(now):
            now, saves = now + seconds_a_save, saves + 1
            schedule.saved(seconds_a_save, now)
            assert saves * seconds_a_save <= 0.05 * now
    assert now <= 20 * max(12, 22 * seconds_a_save)


@pytest.mark.parametrize(("servers", "margin"), [(2, 7620), (64, 1620)])
def test_the_first_margin_follows_the_size_of_the_tables(servers, margin):
    schedule = SaveSchedule(Times(time_limit=36_000), servers, now=0)
    schedule.grown(500 * 10**9)
    assert schedule.margin == margin
    schedule.saved(100, now=0)
    assert schedule.margin == 420
