"""Following, on every replica, what a program does to a wrapped model between two steps."""

import zlib
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from mpips._transport.group_calls import allgather
from mpips._worker.framework import Framework
from mpips.errors import InputError
from mpips.torch._messages import broadcast_tensor, raw_bytes
from mpips.torch._watching import Hooks, WriteProbe, require_finite
from mpips.torch.embedding._held import HeldTables
from mpips.torch.parallel._lock_step import Intent
from mpips.torch.parallel._server_weights import FIXED_ON_SERVERS, ServerSynchronizer
from mpips.torch.parallel._synchronizer import AveragingSynchronizer, Synchronizer

_SAMPLES_PER_AXIS = 3
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class _Mark:
    """A few of a parameter's values, and how often it was loaded, since the workers agreed."""

    def __init__(self, parameter: torch.Tensor) -> None:
        self.parameter, self.address = parameter, parameter.data_ptr()
        values = parameter.detach()
        values = values.real if values.is_complex() else values
        spread = (slice(None, None, n // _SAMPLES_PER_AXIS + 1) for n in values.shape)
        self.samples = values[tuple(spread)].view(_INTEGERS[values.itemsize]).numpy()
        self.loads, self.values = 0, b""

    def altered(self) -> bool:
        return self.address != self.parameter.data_ptr() or self.values != self.samples.tobytes()


class _Marks:
    """Shared by a worker's trainers, so that none takes another's step for the program's doing."""

    def __init__(self, framework: Framework) -> None:
        self.by_id: dict[int, _Mark] = {}
        self.synchronizers: list[Synchronizer] = []

    def __call__(self, loaded: torch.nn.Module, keys: object) -> None:
        for mark in filter(None, map(self.by_id.get, map(id, loaded.parameters(recurse=False)))):
            mark.loads += 1

    def __reduce__(self) -> tuple[Any, ...]:
        # As a hook in a copy of the model, it has no effect and needs no mpips.
        return getattr, ({}, "__setitem__")


class Follower:
    """``unclaimed`` is saved optimizer state that waits for the program's ``add_param_group``."""

    def __init__(self, synchronizer: Synchronizer, unclaimed: dict[str, Any]) -> None:
        self._synchronizer, self._replica = synchronizer, synchronizer.replica
        self._unclaimed = unclaimed
        self._servers = synchronizer if isinstance(synchronizer, ServerSynchronizer) else None
        framework = self._replica.framework
        self._comm, self._marks, self._hooks = framework.comm, framework.shared(_Marks), Hooks()
        self._marks.synchronizers.append(synchronizer)
        self.tables = HeldTables(self._replica.model)
        framework.on_close += [self._hooks.remove_all, self.tables.close]
        # Which workers had rows in the latest step that had any.
        self._stepped = np.ones(self._comm.size, bool)
        self._count_loads()
        self.forget_edits()

    def changed(self) -> bool:
        """Return whether the program has changed the model or optimizer since the last step."""
        replica = self._replica
        return replica.guard.loaded or replica.layout.changed() or any(map(any, self._edits()))

    def before_step(self, stepping: NDArray[np.bool_], changed: bool) -> None:
        """Prepare a step of all workers, whose model may have ``changed`` on some. Collective."""
        if changed and (obstacle := self._follow(stepping)):
            raise InputError(obstacle)
        if changed and self._servers:
            self._servers.put_edits()
        self._stepped = stepping if stepping.any() else self._stepped

    def settle(self, intent: Intent) -> None:
        """Make the replicas equal. Collective.

        A barrier leaves alone what one worker does to its replica, such as scoring other weights.
        A trained model may be taken apart, so what cannot be followed is left for a step to refuse.
        """
        follows = intent == Intent.SYNCHRONIZE or self._replica.drifted.any()
        followed = follows and not self._follow(np.zeros_like(self._stepped))
        self._synchronizer.settle()
        if followed:
            self.forget_edits()

    def forget_edits(self) -> None:
        parameters, marks = self._replica.parameters.values(), self._marks.by_id
        if self._comm.size > 1:
            for parameter in parameters:
                mark = marks.get(id(parameter))
                if mark is None or mark.address != parameter.data_ptr():
                    mark = marks[id(parameter)] = _Mark(parameter)
                mark.loads, mark.values = 0, mark.samples.tobytes()
            self._probe = WriteProbe(parameters)

    def _count_loads(self) -> None:
        self._hooks.remove_all()
        for module in self._replica.model.modules() if self._comm.size > 1 else ():
            self._hooks.append(module.register_load_state_dict_post_hook(self._marks))

    def _edits(self) -> list[list[int]]:
        """Return for each parameter whether it is known to differ, and how much it was written.

        That is its number of loads, and 1 more if any parameter was written but through ``.data``.
        """
        written = (watched := self._comm.size > 1) and self._probe.tripped()
        marks = map(self._marks.by_id.get, map(id, self._replica.parameters.values()))
        edits = [[it.altered(), it.loads + written] if it else [int(watched)] * 2 for it in marks]
        for weight in self._servers.edited() if self._servers else ():
            edits[weight.index][0] = True
        return edits

    def _follow(self, stepping: NDArray[np.bool_]) -> str | None:
        """Make the program's changes on every replica, or return why that cannot be done."""
        replica, comm = self._replica, self._comm
        own = np.array([replica.layout.changed(thorough=True), replica.guard.loaded])
        changed, loaded = allgather(comm, own).T
        if loaded.any() and not loaded.all() and self._synchronizer.follows_mean:
            return "the optimizer's state was loaded on some workers only; load it on every worker"
        replica.guard.loaded = False
        if changed.any():
            if self._servers:
                return FIXED_ON_SERVERS
            if np.ptp(allgather(comm, np.array(zlib.crc32(replica.describe().encode())))):
                return (
                    "the model's or the optimizer's parameters were changed on some workers only; "
                    "make the same change on every worker, outside batches() if their numbers of "
                    "batches differ"
                )
            if self.tables.hold_new() and stepping.any():
                return (
                    "an embedding on a new table was added after wrapping, and its gradient was "
                    "not averaged; call the trainer's synchronize() after adding it"
                )
            replica.read_model(self._unclaimed)
            require_finite(replica.parameters)
            self._count_loads()
        if comm.size > 1 and replica.parameters:
            self._reconcile(stepping)
        return None

    def _apart(self) -> NDArray[np.bool_]:
        """Return which parameters have taken local steps, and so may rightly differ."""
        apart: set[torch.Tensor] = set()
        for synchronizer in self._marks.synchronizers:
            replica = synchronizer.replica
            apart.update(compress(replica.parameters.values(), replica.drifted))
            # With max_norm, PyTorch's embeddings write to the rows of each worker's batch.
            if isinstance(synchronizer, AveragingSynchronizer):
                normed = (it for it in replica.model.modules() if getattr(it, "max_norm", None))
                apart.update(*(module.parameters() for module in normed))
        return np.array([each in apart for each in self._replica.parameters.values()], bool)

    def _reconcile(self, stepping: NDArray[np.bool_]) -> None:
        """Give all workers the weights of the first that wrote them most.

        A worker that is ``stepping`` has a gradient from its own weights, so it cannot take others.
        With none stepping, all weights are compared, and those that stepped last prevail where no
        write was seen. Parameters that are rightly apart stay so if all workers wrote alike.
        """
        comm, named, apart = self._comm, list(self._replica.parameters.items()), self._apart()
        altered, writes = allgather(comm, np.array(self._edits(), np.int64)).transpose(2, 0, 1)
        written, altered = writes > 0, altered > 0
        touched = (written | altered).any(0) | (not stepping.any())
        # Between two averagings, only a write that changed something is more than a local step.
        indices = np.flatnonzero(np.where(apart, (written & altered).any(0), touched))
        if not indices.size:
            return
        own = [zlib.crc32(raw_bytes(named[at][1].detach().contiguous()).data) for at in indices]
        active = stepping if stepping.any() else ~stepping
        for index, sums in zip(indices, allgather(comm, np.array(own)).T, strict=True):
            (name, parameter), counts = named[index], writes[:, index]
            writers = altered[:, index] if altered[:, index].any() else written[:, index]
            first = writers & active if (writers & active).any() else writers
            leader = int((np.where(first, counts, -1) if first.any() else self._stepped).argmax())
            behind = sums != sums[leader]
            if apart[index] and behind.any() and counts[active].min() == counts.max():
                behind &= counts == 0
            elif (stuck := behind & (stepping if first.any() else self._stepped)).any():
                raise InputError(
                    f"{name} was changed, and now differs between workers {leader} and "
                    f"{stuck.argmax()}; make the same change on every worker, or make it under "
                    "torch.no_grad(), not through .data, and then call the trainer's synchronize()"
                )
            else:
                self._replica.drifted[index] = False
            if behind.any():
                values = parameter.detach()
                broadcast_tensor(comm, values if behind[comm.rank] else values.clone(), leader)
