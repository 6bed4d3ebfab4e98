import math
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from launcher import run_python

from mpips._signals import StopSignals
from mpips._slurm import slurm_seconds_left


@pytest.fixture(autouse=True)
def outside_slurm(monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    monkeypatch.delenv("SLURM_JOB_END_TIME", raising=False)


def test_signals_are_noted_and_the_old_handlers_return():
    old = {n: signal.signal(n, lambda *_: None) for n in (signal.SIGUSR1, signal.SIGTERM)}
    mine = signal.getsignal(signal.SIGTERM)
    try:
        with StopSignals() as signals:
            assert signals.received is None
            signal.raise_signal(signal.SIGUSR1)
            assert signals.received == "SIGUSR1"
            signal.raise_signal(signal.SIGTERM)
            assert signals.received == "SIGUSR1"
        assert signal.getsignal(signal.SIGTERM) is mine
    finally:
        for number, handler in old.items():
            signal.signal(number, handler)


def test_a_repeated_warning_does_not_kill_a_job_that_is_leaving():
    program = """
import signal, sys
from mpips._signals import StopSignals
with StopSignals():
    signal.raise_signal(signal.SIGUSR1)
signal.raise_signal(signal.SIGUSR1)
sys.exit(75)
"""
    assert run_python("-c", program, status=None).returncode == 75


def test_off_the_main_thread_handlers_are_left_alone():
    def handler_inside():
        with StopSignals():
            return signal.getsignal(signal.SIGUSR1)

    with ThreadPoolExecutor() as pool:
        assert pool.submit(handler_inside).result() == signal.getsignal(signal.SIGUSR1)


@pytest.mark.parametrize(
    ("left", "seconds"),
    [
        ("0:07", 7),
        ("59:00", 3540),
        ("2:00:01", 7201),
        ("1-00:00:00", 86400),
        ("UNLIMITED", math.inf),
    ],
)
def test_the_end_of_a_slurm_job_comes_from_squeue(left, seconds, tmp_path, monkeypatch):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\necho '7   {left}'; echo '8   0:01'")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert slurm_seconds_left() == seconds


def test_without_squeue_the_environment_decides_or_there_is_a_warning(monkeypatch, caplog):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert slurm_seconds_left() == math.inf
    assert "set a time limit" in caplog.text
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + 1000))
    assert 900 < slurm_seconds_left() <= 1000


def test_a_signal_during_start_up_waits_for_the_job():
    old = {n: signal.signal(n, lambda *_: None) for n in (signal.SIGUSR1, signal.SIGTERM)}
    try:
        with StopSignals():
            signal.raise_signal(signal.SIGTERM)
            with StopSignals() as of_the_job:
                assert of_the_job.received == "SIGTERM"
    finally:
        for number, handler in old.items():
            signal.signal(number, handler)
