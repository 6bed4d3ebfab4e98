"""The scheduler's part in a checkpoint: it finds the one to resume, and writes each new one."""

import logging
import math
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpips._checkpoint import Folder, Manifest, NamesFile, Snapshot, States, lineage
from mpips._checkpoint.holding import hold, hold_names
from mpips._checkpoint.shards import table_path
from mpips._guard.journal import Event, tell_guard
from mpips._scheduler.catalog import Catalog
from mpips._scheduler.chain import Chain, holds_changes
from mpips._scheduler.settings import Settings
from mpips._slurm import slurm_seconds_left
from mpips._stopping.schedule import SaveSchedule
from mpips._store.array_spec import ArraySpec
from mpips._store.table_spec import TableSpec
from mpips._transport.calls import outcomes
from mpips._transport.job import Job
from mpips._transport.messages import (
    Grown,
    ProbeFolder,
    SavedState,
    SaveNames,
    SaveShard,
    SaveState,
    VerifyShards,
)
from mpips.data.columns.refitting import gives_old_keys

log = logging.getLogger("mpips")
FINAL = "final"
"""The reason for the save at the end of a job."""


class Saver:
    """Locks the folder until ``cleanup``. ``states`` are those that the job resumes with."""

    def __init__(self, job: Job, catalog: Catalog, settings: Settings, cleanup: ExitStack) -> None:
        self._job, self._catalog = job, catalog
        _, path, keep, times, _, old = settings
        assert path is not None
        # The time limit counts from here, not from the end of a long verification.
        now = time.monotonic()
        if times.time_limit == math.inf:
            times = times._replace(time_limit=slurm_seconds_left())
        self.schedule = SaveSchedule(times, len(job.roles.servers), now)
        job.calls.listen(Grown, lambda growth: self.schedule.grown(growth.size))
        if old is not None:
            lineage.require_apart(path, old)
        self._folder = Folder(path, keep)
        cleanup.callback(self._folder.close)
        self._require_shared()
        saved = self._folder.resume(self._verify)
        if saved and old is not None:
            lineage.require_continued(saved, old)
        self._folder.mark_running()
        self.states, self._chain = States(), Chain()
        self.scratch = self._folder.begin()
        # What a whole save merges: the last checkpoint's names, and then the workers' new ones.
        self._saved_names: list[NamesFile] = []
        self._new_names: list[NamesFile] = []
        self._named_keys: list[Any] | None = None  # those of the save that merged the former
        self._names_are_inherited = False
        self._origin = None if old is None else str(lineage.run_folder(old))
        self._whole_seconds = 0.0
        if saved:
            _announce(f"resuming from {saved.path} at clock {saved.manifest.clock}")
            self._whole_seconds = saved.manifest.save_seconds
            self.schedule.saved(self._whole_seconds, time.monotonic())
            catalog.begin_from(saved, continues=False)
            states, self._origin = saved.manifest.states, saved.manifest.continued_from
            self.states = States(hold(saved, filter(None, states), self.scratch).folder, states)
            self._saved_names = hold_names(saved.name_files(), self.scratch)

    def take_names(self, old: Snapshot) -> None:
        """Keep the names of the run that this one continues."""
        self._saved_names = hold_names(old.name_files(), self.scratch)
        self._names_are_inherited = True

    def new_scratch(self) -> Path:
        """Return an empty folder that all nodes see, and that lasts as long as the job."""
        return self._folder.begin()

    def _require_shared(self) -> None:
        """Fail now, and not at the first save, hours into the job."""
        staging = self._folder.begin()
        self._catalog.order(ProbeFolder(staging))
        self._folder.abandon(staging)

    def _verify(self, saved: Snapshot) -> None:
        self._catalog.order(VerifyShards(saved))

    def save(
        self, clock: int, floor: int, reason: str, since: float, tag: str | None = None
    ) -> Iterator[None]:
        """Take the checkpoint that fell due at ``since``, yielding while states are saved.

        The job must stand at a cut. Reads from clock ``floor`` on are still to come.
        """
        start = time.monotonic()
        self.schedule.postpone(start)
        self._catalog.keep_undeclared()
        staging = self._folder.begin()
        # Servers forget their changes once they have written them, so a failure ends the chain.
        chain, self._chain = self._chain, Chain()
        changes_only = tag is None and reason != FINAL and chain.may_grow(self._folder.path)
        try:
            parts = yield from self._write_parts(staging, clock, floor, changes_only)
            if layered := holds_changes(parts["shards"]):
                parts |= {"earlier_shards": chain.shards, "names": list(chain.names)}
            manifest = Manifest(clock=clock, tag=tag, reason=reason, **parts)
            self._write_names(Snapshot(staging, manifest))
        except BaseException:
            self._folder.abandon(staging)
            failed = time.monotonic()
            self.schedule.postpone(failed, spent=failed - since)
            raise
        # The wait for the cut counts, since the last save will have it too. That one may be whole.
        least = self._whole_seconds if layered else 0.0
        manifest = replace(manifest, save_seconds=max(least, time.monotonic() - since))
        path = self._folder.commit(staging, manifest)
        if clock > self._catalog.beginning.clock or reason == FINAL:
            tell_guard(Event.PROGRESSED)
        if self._catalog.beginning.incremental:
            self._chain = Chain.ending_in(path, manifest)
        now = time.monotonic()
        log.info("saved %s (%s%s) in %.2f s", path, reason, ", incremental" * layered, now - start)
        if layered:
            self.schedule.postpone(now, spent=now - since)
        else:
            self._whole_seconds = now - since
            self.schedule.saved(self._whole_seconds, now)

    def _write_parts(
        self, staging: Path, clock: int, floor: int, changes_only: bool
    ) -> Generator[None, None, dict[str, Any]]:
        catalog, job = self._catalog, self._job
        # States come first, since a state_dict() may still read a table, or write to one.
        catalog.apply_staged(floor)
        answers = [
            job.calls.call(rank, SaveState(staging, catalog.names_expire))
            for rank in job.roles.workers
        ]
        for answer in answers:
            # This rank's own worker may be among them, and needs this thread or its lock.
            while not answer.arrived():
                yield
            # Noted at once, since a worker hands them over only once, even if this save fails.
            if isinstance(state := answer.outcome(), SavedState):
                self._new_names += state.names
        states = outcomes(answers)
        catalog.apply_staged(floor)
        entries = catalog.entries
        orders = []
        for server, rank in enumerate(job.roles.servers):
            held = {entry.map.number: entry.map.ranges[server] for entry in entries.values()}
            orders.append(
                job.calls.call(rank, SaveShard(staging, held, clock, floor, changes_only))
            )
        positions = {worker: state.positions for worker, state in enumerate(states)}
        return {
            "shards": outcomes(orders),
            "states": [state.record for state in states],
            "seed": catalog.seed,
            "earlier_steps": catalog.beginning.earlier_steps,
            "continued_from": self._origin,
            "old_keys": bool(catalog.saved and catalog.saved.manifest.old_keys) or gives_old_keys(),
            "tables": {n: e.spec for n, e in entries.items() if isinstance(e.spec, TableSpec)},
            "arrays": {n: e.spec for n, e in entries.items() if isinstance(e.spec, ArraySpec)},
            "learning_rates": {name: entry.lr for name, entry in entries.items()},
            "datasets": catalog.data_positions(positions),
        }

    def _write_names(self, staged: Snapshot) -> None:
        """Have the servers merge names into ``staged``, and list them in its manifest."""
        manifest = staged.manifest
        kept, outdated = (
            (self._saved_names, []) if manifest.earlier_shards else ([], self._saved_names)
        )
        if not (merged := outdated + self._new_names):
            return
        # An old run's best epoch has names without a row, which would be handed on for ever.
        inherited = self._names_are_inherited and self._catalog.has_aged_table
        expire = self._catalog.names_expire or inherited
        expired = len(merged) if manifest.reason == FINAL else len(outdated) * expire
        # After its first epoch a job seldom meets a new key, and merging is half of a save.
        keys = None if manifest.earlier_shards else _marks_of_keys(manifest)
        may_expire = expired and any(file.has_waiting_names for file in merged)
        unchanged = bool(keys) and keys == self._named_keys and not (self._new_names or may_expire)
        shares = self._catalog.order(SaveNames(staged, merged, expired, unchanged))
        written = [record for records in shares for record in records]
        manifest.names.extend(written)
        files = [NamesFile(staged.path, record) for record in written]
        self._saved_names, self._new_names = kept + hold_names(files, self.scratch), []
        self._names_are_inherited, self._named_keys = False, keys
        for file in merged:
            file.delete()

    def mark_stopped(self, reason: str) -> None:
        self._folder.mark_stopped(reason)
        tell_guard(Event.STOPPED)
        if reason == "SIGTERM":
            tell_guard(Event.TERMINATED)
        _announce(f"stopped by {reason}; run the job again to resume it from {self._folder.path}")


def _marks_of_keys(manifest: Manifest) -> list[Any]:
    """Return the count and the checksum of each shard's keys in each table."""
    paths = [table_path(name, "keys") for name in manifest.tables]
    found = (shard["datasets"].get(path) for shard in manifest.shards for path in paths)
    return [keys and (keys["shape"], keys["crc32"]) for keys in found]


def _announce(text: str) -> None:
    """Tell even a user who has set no level for the log, since the job would otherwise puzzle."""
    if log.level or log.isEnabledFor(logging.INFO):
        log.info(text)
    else:
        print(f"mpips: {text}", file=sys.stderr, flush=True)
