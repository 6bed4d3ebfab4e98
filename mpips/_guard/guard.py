"""Runs a launcher to its end, and decides whether to start it again."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from itertools import count

from mpips._guard import launching
from mpips._guard.allocation import Launch, on_nodes_left
from mpips._guard.journal import VARIABLE, Event, events_in, new_journal
from mpips.errors import InputError, Preempted

_BAD_INPUT = 2
_STOPPED = Preempted().args[0]
_INTERRUPTED = 128 + signal.SIGINT


class Guard:
    def __init__(self, launcher: Sequence[str]) -> None:
        if shutil.which(launcher[0]) is None:
            raise InputError(
                f"{launcher[0]} is not on PATH; load the MPI module, or give a full path"
            )
        self._first = Launch(list(launcher), dict(os.environ))
        self._process: subprocess.Popen[bytes] | None = None
        self._cancelled = False

    def run(self, restarts: int) -> int:
        """Return the status of the last start."""
        for number in launching.WARNINGS:
            signal.signal(number, self._warn)
        # A terminal sends Ctrl-C to the launcher too.
        signal.signal(signal.SIGINT, lambda *_: setattr(self, "_cancelled", True))
        launch, failures_without_progress = self._first, 0
        nodes = int(os.environ.get("SLURM_JOB_NUM_NODES", 0))
        launching.hear_preemption(launch.command[0], nodes, self._warn)
        for restart in count(1):
            status, events = self._attempt(launch)
            if status in (0, _BAD_INPUT, _STOPPED, _INTERRUPTED) or self._cancelled or not restarts:
                break
            failures_without_progress += 1
            if Event.PROGRESSED in events:
                failures_without_progress = 0
            if Event.HAS_NO_FOLDER in events:
                reason = "it has no checkpoint folder"
            elif failures_without_progress > 1:
                reason = "it has failed twice in a row without a new checkpoint"
            elif restart > restarts:
                reason = f"--restarts is {restarts}"
            else:
                launch = on_nodes_left(self._first, lambda: self._cancelled)
                if self._cancelled:
                    break
                _say(f"the job failed with status {status}; restart {restart} of {restarts}")
                continue
            _say(f"the job failed with status {status}, and is not restarted: {reason}")
            break
        return status

    def _attempt(self, launch: Launch) -> tuple[int, set[str]]:
        """Return how the job ended, where it has said so, or else the launcher's status."""
        with new_journal() as journal:
            variables = launch.variables | {VARIABLE: str(journal)}
            self._process = launching.start(launch.command, variables)
            if self._cancelled:
                self._warn()
            status, events = self._process.wait(), events_in(journal)
        if status == 0 and Event.STARTED in events and launching.open_mpi_daemon(launch.command[0]):
            # When it loses a node, Open MPI 5 sends SIGTERM to the other ranks and reports success.
            has_ended = events & {Event.FINISHED, Event.STOPPED, Event.REFUSED}
            status = int(not has_ended or (Event.TERMINATED in events and not self._cancelled))
        elif status and Event.REFUSED in events:
            status = _BAD_INPUT
        elif status not in (0, _INTERRUPTED) and Event.STOPPED in events:
            status = _STOPPED
        return (status if status >= 0 else 128 - status), events

    def _warn(self, *_: object) -> None:
        self._cancelled = True
        if self._process:
            self._process.send_signal(signal.SIGUSR1)


def _say(text: str) -> None:
    print(f"mpips guard: {text}", file=sys.stderr, flush=True)
