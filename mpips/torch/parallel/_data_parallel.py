"""Data parallelism: a whole model on every worker, under any strategy."""

from __future__ import annotations

import pickle
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch
from torch import nn

import mpips
from mpips._checks import real
from mpips._transport.group_calls import broadcast, require_same
from mpips._worker.framework import framework_of
from mpips.errors import CheckpointError, InputError
from mpips.torch import _saved
from mpips.torch._watching import require_finite
from mpips.torch.embedding._access import push_together
from mpips.torch.parallel._buckets import AllReduceSynchronizer
from mpips.torch.parallel._clipping import HandClipping, clip
from mpips.torch.parallel._following import Follower
from mpips.torch.parallel._lock_step import ANSWER, Answers, Intent, LockStep, Member
from mpips.torch.parallel._replica import Replica
from mpips.torch.parallel._server_weights import ServerSynchronizer, names_on_servers
from mpips.torch.parallel._strategies import AllReduce, Averaging, ParameterServer, Strategy
from mpips.torch.parallel._synchronizer import AveragingSynchronizer, Synchronizer

_Batch = TypeVar("_Batch")


class DataParallel:
    """Trains one replica of ``model`` on each worker. Making it is collective.

    All replicas start as worker 0's, or from the checkpoint that the job resumes: weights and
    optimizer state are saved in ``ps.state`` under ``name``. ``optimizer`` may be None if the
    model's only weights are embeddings on the servers. Calling the object calls the model.

    ``clip_norm`` limits the Euclidean norm of the averaged gradient, with the embeddings' in it.
    Where workers step by themselves, it limits each worker's own.
    """

    def __init__(
        self,
        ps: mpips.Worker,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None,
        strategy: Strategy = AllReduce(),  # noqa: B008
        *,
        name: str | None = None,
        clip_norm: float | None = None,
    ) -> None:
        if not isinstance(strategy, Strategy):
            raise TypeError(
                f"strategy is {strategy!r}; pass AllReduce(), Averaging(period) or "
                "ParameterServer(consistency)"
            )
        if clip_norm is not None and not (clip_norm := real("clip_norm", clip_norm, least=0)):
            raise ValueError("clip_norm is 0, which would stop all training; pass None not to clip")
        framework = framework_of(ps)
        require_same(framework.comm, f"{strategy!r} and clip_norm={clip_norm}")
        self._clip_norm = clip_norm
        self._ps, self._model, self._strategy = ps, model, repr(strategy)
        self._replica = Replica(framework, model, optimizer)
        on_servers = isinstance(strategy, ParameterServer)
        name = _saved.free_name(ps, name)
        progress, unclaimed = self._resume(name, on_servers)
        self._synchronizer: Synchronizer
        self._servers: ServerSynchronizer | None = None
        if isinstance(strategy, AllReduce):
            self._synchronizer = AllReduceSynchronizer(self._replica, strategy.algorithm)
        elif isinstance(strategy, Averaging):
            self._synchronizer = AveragingSynchronizer(self._replica, strategy.period)
        else:
            self._servers = ServerSynchronizer(ps, self._replica, strategy.consistency, name)
            self._synchronizer = self._servers
        self._synchronizer.progress.update(progress)
        # The same synchronizer, if its workers never wait for one another.
        self._free = None if self._synchronizer.keeps_replicas_equal else self._servers
        self._follower = Follower(self._synchronizer, unclaimed)
        self._tables = self._follower.tables
        if on_servers:
            self._resume_edits(name)
        self._replica.guard.attach(on_servers)
        averages = self._synchronizer.follows_mean and ps.size > 1
        self._hand_clipping = HandClipping(self._replica) if averages else None
        ps.state[name] = _saved.Capture(self._capture)
        if self._free is None:
            self._lock_step = framework.shared(LockStep)
            self._number = len(self._lock_step.members)
            member = Member(self._step_together, self._follower.settle, self._follower.changed)
            self._lock_step.members.append(member)
        else:
            framework.on_return.append(self._free.put_edits)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._model(*args, **kwargs)

    def __reduce__(self) -> NoReturn:
        raise InputError("a DataParallel cannot be copied or pickled; use the model that it wraps")

    def step(self, rows: float) -> None:
        """Apply and clear the gradients of a loss that was a mean over ``rows``; advance the clock.

        Dense and embedding gradients are weighted by this worker's share of all workers' rows.
        """
        rows = real("rows", rows.item() if isinstance(rows, torch.Tensor) else rows, least=0)
        if rows:
            self._tables.check_step(self._replica.optimizer)
        else:
            self._clear_gradients()
        sums = require_finite(self._replica.parameters)
        if self._free:
            self._step_alone(self._free, rows)
            return
        if self._hand_clipping:
            self._hand_clipping.check(self._tables, sums)
        answer = np.zeros((), ANSWER)
        answer["intent"], answer["model"], answer["rows"] = Intent.STEP, self._number, rows
        answer["settings"] = zlib.crc32(pickle.dumps(self._replica.settings))
        answer["usage_changed"] = not np.array_equal(self._used_here(), self._replica.used)
        answer["model_changed"] = self._follower.changed()
        self._synchronizer.answer(answer, sums)
        self._lock_step.step(answer)

    def batches(self, iterable: Iterable[_Batch]) -> Iterator[_Batch]:
        """Yield this worker's batches, then ``synchronize``. Collective.

        The workers may have different numbers of batches, or none.
        """
        if self._free:
            self._free.put_edits()
            self._free.agree_on_rates()
        yield from iterable
        self.synchronize()

    def synchronize(self) -> None:
        """Keep pace with the workers that still step, then make all replicas equal. Collective.

        A weight that the program has written gets the values of the worker that wrote it, or
        of the first among those that loaded it most often.
        """
        if self._free is None:
            self._lock_step.keep_pace(Intent.SYNCHRONIZE)
            return
        self._free.put_edits()
        self._ps.barrier()
        self._free.pull(everything=True)
        # This also holds back the next push until all have pulled.
        if self._ps.allreduce(1) == self._ps.size:
            self._follower.settle(Intent.SYNCHRONIZE)

    def _step_alone(self, synchronizer: ServerSynchronizer, rows: float) -> None:
        synchronizer.before_own_step()
        self._replica.rows += rows
        self._replica.used = self._used_here()
        self._prepare_gradients(None)
        with self._ps.grouped():
            push_together(self._tables, synchronizer.apply_alone(rows))
            if synchronizer.pulls_early:
                synchronizer.pull(ahead=1)
        self._conclude()

    def _step_together(self, answers: Answers) -> None:
        comm = self._replica.comm
        rows, total = float(answers["rows"][comm.rank]), float(answers["rows"].sum())
        if not rows:
            self._clear_gradients()
        layout = self._replica.layout
        self._follower.before_step(answers["rows"] > 0, bool(answers["model_changed"].any()))
        self._replica.rows += rows
        if answers["usage_changed"].any() or self._replica.layout is not layout:
            self._replica.used = self._replica.anywhere(self._used_here())
            if self._hand_clipping:
                self._hand_clipping.watch()
        if (answers["settings"] != answers["settings"][0]).any():
            # An idle worker's scheduler falls behind, and its replica must not go its own way.
            leader = int(np.argmax(answers["intent"] == Intent.STEP))
            leading = broadcast(comm, self._replica.settings, leader)
            for group, settings in zip(self._replica.groups, leading, strict=True):
                group.update(settings)
        share = rows / total if rows else 0.0
        averaged = self._synchronizer.average_gradients(answers)
        in_mean = total and self._synchronizer.follows_mean
        self._prepare_gradients(share if in_mean else None, averaged)
        with self._ps.grouped():
            self._synchronizer.apply(rows, answers)
            push_together(self._tables, share)
        self._conclude()
        self._follower.forget_edits()

    def _prepare_gradients(self, share: float | None, averaged: bool = False) -> None:
        """Clip the mean gradient, in which this worker has a ``share``, or else its own."""
        for table in self._tables:
            table.gradient.hide()
        if self._clip_norm is not None:
            clip(self._replica, self._tables, self._clip_norm, share, averaged)

    def _conclude(self) -> None:
        self._clear_gradients()
        self._replica.guard.resuming = False
        self._ps.clock()
        with self._ps.grouped():
            for table in self._tables:
                table.clock_advanced()
            if self._servers and not self._servers.pulls_early:
                self._servers.pull()
        if self._servers:
            self._replica.guard.note_step_on_servers()

    def _used_here(self) -> np.ndarray:
        return np.array([p.grad is not None for p in self._replica.parameters.values()], bool)

    def _clear_gradients(self) -> None:
        for parameter in self._replica.parameters.values():
            parameter.grad = None
        for table in self._tables:
            table.gradient.take()

    def _capture(self) -> _saved.Entry:
        replica, synchronizer = self._replica, self._synchronizer
        entry = {"arrays": synchronizer.array_names, "progress": synchronizer.progress}
        if synchronizer.keeps_replicas_equal and self._ps.rank > 0:
            return entry
        own = {"strategy": self._strategy, "rows": replica.rows, "drifted": replica.drifted}
        if self._servers:
            own["edited"] = self._servers.unsent_edits()
        return entry | own | _saved.capture(self._model, replica.optimizer, entry["arrays"])

    def _resume_edits(self, name: str) -> None:
        entries = islice(_saved.entries(self._ps, name), None if self._free else 1)
        edits = _saved.unsent_edits(entries)
        weights = self._model.state_dict()
        for key, values in edits.items():
            weights[key].copy_(torch.tensor(values))
        if edits and self._free:
            self._free.put_edits()

    def _resume(self, name: str, on_servers: bool) -> tuple[dict[str, Any], dict[str, Any]]:
        """Load what was saved under ``name``, if anything.

        Return the synchronizer's progress, and the saved optimizer state that found no parameter.
        """
        ps, replica = self._ps, self._replica
        if not (own := _saved.restored(ps, name, ps.rank)):
            return {}, {}
        _saved.restore_random_state(ps, own)
        whole = own if "weights" in own else _saved.restored(ps, name, 0)
        if whole["arrays"].keys() != (names_on_servers(replica) if on_servers else {}).keys():
            raise CheckpointError(
                f"the checkpoint has {len(whole['arrays'])} of the model's weights on the servers, "
                "which this strategy and optimizer would not; resume with those that were saved, "
                "or start a new folder from mpips.torch.load_state_dict"
            )
        continues = len(_saved.old_states(ps)) == ps.size and whole["strategy"] == self._strategy
        weights = whole["weights"] if continues else _saved.merge(_saved.entries(ps, name))
        whole = whole if continues else _saved.restored(ps, name, 0)
        _saved.restore_weights(self._model, weights, without=whole["arrays"])
        saved_optimizers = [whole["optimizer"]] if "optimizer" in whole else []
        unclaimed = _saved.restore_optimizer(self._model, replica.optimizer, saved_optimizers)
        replica.guard.resuming = True
        if continues:
            replica.rows, replica.drifted = whole["rows"], whole["drifted"].copy()
        return own["progress"] if continues else {}, unclaimed
