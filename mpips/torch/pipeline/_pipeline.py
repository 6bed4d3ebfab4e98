"""Pipeline model parallelism: one stage of a model on each worker."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from itertools import pairwise
from operator import methodcaller
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

import mpips
from mpips._transport.group_calls import require_same
from mpips._worker.framework import framework_of
from mpips.errors import InputError
from mpips.torch import _saved
from mpips.torch._messages import GOODBYE, TensorLink, tensors_in
from mpips.torch._watching import Layout, WriteProbe, require_finite
from mpips.torch.embedding._access import push_together
from mpips.torch.embedding._held import HeldTables
from mpips.torch.embedding._weight import dense_parameters
from mpips.torch.pipeline._plan import Plan, Stage
from mpips.torch.pipeline._residence import keep_only
from mpips.torch.pipeline._tracing import Outputs, evaluating


class _MicroBatch(NamedTuple):
    """What a forward pass leaves for its backward pass."""

    share: float
    received: dict[int, list[torch.Tensor]]
    sent: dict[int, list[torch.Tensor]]
    loss: torch.Tensor | None
    stash: dict[str, torch.Tensor]


class Pipeline:
    """Trains a model that is cut into one stage per worker. Every method is collective.

    ``model`` is traced with the ``example`` input (a tensor, or a tuple of arguments), pruned to
    ``outputs`` (keys or positions in its result), and cut where the cost balances or before the
    layers named in ``cuts``. Afterwards it holds this worker's weights only; the others are on the
    meta device. A model built on the meta device is never allocated whole.

    ``loss(output, target)`` returns a mean over rows, and ``optimizer(parameters)`` makes the
    optimizer of one stage. Weights and optimizer state are checkpointed and resumed under ``name``.
    """

    def __init__(
        self,
        ps: mpips.Worker,
        model: nn.Module,
        example: Any,
        *,
        loss: Callable[[Any, Any], torch.Tensor],
        optimizer: Callable[[list[nn.Parameter]], torch.optim.Optimizer],
        schedule: Literal["gpipe", "1f1b", "async"] = "1f1b",
        micro_batches: int = 8,
        cuts: Sequence[str] | None = None,
        outputs: Outputs = None,
        batch_dim: int = 0,
        name: str | None = None,
    ) -> None:
        if schedule not in ("gpipe", "1f1b", "async"):
            raise InputError(f"schedule must be 'gpipe', '1f1b' or 'async', not {schedule!r}")
        if micro_batches < 1:
            raise InputError(f"micro_batches must be at least 1, not {micro_batches}")
        if not callable(optimizer):
            raise TypeError(
                "optimizer must make an optimizer from one stage's parameters, "
                "as in lambda parameters: torch.optim.SGD(parameters, lr=0.1)"
            )
        self._ps, self._model, self._loss = ps, model, loss
        self._micro_batches, self._batch_dim = micro_batches, batch_dim
        self._rank, self._last = ps.rank, ps.size - 1
        self._asynchronous = schedule == "async"
        # How many micro-batches may await their backward pass while the next goes forward.
        self._depth = math.inf if schedule == "gpipe" else self._last - self._rank
        self._in_flight: deque[_MicroBatch] = deque()
        self._losses: deque[tuple[float, float]] = deque()

        framework = framework_of(ps)
        framework.tie_clocks()
        require_same(framework.comm, f"schedule {schedule!r}")
        sample = self._split(_arguments(example), None)[0][0]
        starts = [cuts] if isinstance(cuts, str) else None if cuts is None else list(cuts)
        self._plan = Plan(framework.comm, model, sample, outputs, starts)
        piece = self._plan.training.module
        keep_only(model, [piece, self._plan.predicting.module], ps.seed)
        self._weights = dense_parameters(piece)
        self._tables = HeldTables(piece)
        framework.on_close += [self._tables.close, HeldTables(self._plan.predicting.module).close]
        #: This stage's optimizer, or None if it has no parameters.
        self.optimizer = optimizer(list(self._weights.values())) if self._weights else None

        name = _saved.free_name(ps, name)
        _saved.resume_stage(ps, name, model, self.optimizer)
        ps.state[name] = _saved.Capture(self._capture)
        self._writes: WriteProbe | None = None
        self._layout = Layout(model, None)
        self._link = TensorLink(framework.comm)
        self._neighbours = [r for r in (self._rank - 1, self._rank + 1) if 0 <= r <= self._last]
        self._unaware = list(self._neighbours)  # that this worker has left
        framework.on_return += [self.flush, self._leave]
        framework.on_close += [lambda: self._link.close(self._neighbours), self._leave]

    @property
    def plan(self) -> str:
        """Each stage's layers, parameters, share of the cost and sends, as text."""
        return self._plan.text

    def step(self, inputs: Any = None, target: Any = None) -> float:
        """Train on worker 0's batch, advance the clock, and return the loss on every worker.

        The others pass the same batch or nothing. Under ``"async"`` the loss is that of the
        micro-batches that left the pipeline during this call, and NaN while it fills.
        """
        self._require_as_cut()
        self._plan.require_as_traced()
        self._require_no_writes()
        self._feed(inputs, target)
        if self._asynchronous:
            self._writes = WriteProbe(self._weights.values())
        else:
            self.flush()
            self._update()
        # Stage 0 is the last to finish a micro-batch; reporting at its pace makes all agree.
        ahead = self._last - len(self._in_flight) if self._asynchronous else 0
        finished = [self._losses.popleft() for _ in range(len(self._losses) - ahead)]
        self._ps.clock()
        weight = sum(share for share, _ in finished)
        return sum(share * loss for share, loss in finished) / weight if weight else math.nan

    def flush(self) -> None:
        """Finish the micro-batches that ``"async"`` keeps in flight."""
        self._require_no_writes()
        while self._in_flight:
            self._backward()
        self._link.wait_until_sent()
        if self._asynchronous:
            self._losses.clear()

    def predict(self, inputs: Any = None) -> Any:
        """Return on every worker the output for worker 0's ``inputs``, in ``eval()`` mode."""
        self._require_as_cut()
        self.flush()
        stage = self._plan.predicting
        with torch.no_grad(), evaluating(self._model):
            values = _arguments(inputs) if self._rank == 0 else self._receive(stage)[0]
            sends, output = stage.module(*values)
        for to, values in sends.items():
            self._link.send((values, None), to)
        if self._rank < self._last:
            (output,), _ = self._read(self._rank + 1)
        if self._rank > 0:
            self._link.send((output,), self._rank - 1)
        self._link.wait_until_sent()
        return output

    def _require_as_cut(self) -> None:
        if self._layout.changed(thorough=True) or self._plan.layers != list(self._model.modules()):
            raise InputError(
                "a Pipeline runs the layers that the model had when it was cut; add, replace or "
                "convert layers and parameters before making it"
            )

    def _require_no_writes(self) -> None:
        writes, self._writes = self._writes, None
        if writes and self._in_flight and writes.tripped():
            raise InputError(
                "weights were changed with micro-batches in flight, whose gradients belong to the "
                "old ones; call the pipeline's flush() first"
            )

    def _feed(self, inputs: Any, target: Any) -> None:
        """Pass each micro-batch forward, and as many backward as the schedule asks."""
        given = self._split(_arguments(inputs), target) if inputs is not None else []
        if self._rank == 0 and not given:
            raise ValueError("worker 0 feeds the pipeline, so it must pass a batch to step")
        index, count = 0, len(given) or 1
        received: dict[int, list[torch.Tensor]] = {}
        while index < count:
            if self._rank == 0:
                values, target, share = given[index]
                # Slices share memory and a version counter with the caller's batch, which an
                # in-place layer or the caller may change while a backward pass is still to come.
                values = _map_batched(torch.clone, values)
            else:
                values, (target, share, count), received = self._receive(self._plan.training)
                if given and not (len(given) == count and _same(given[index][1], target)):
                    raise InputError(
                        f"worker {self._rank} passed another batch to step than worker 0, whose "
                        "batch alone is trained on; pass the same batch everywhere, or none"
                    )
            self._forward(values, (target, share, count), received)
            if len(self._in_flight) > self._depth:
                self._backward()
            index += 1

    def _forward(self, values: Any, label: Any, received: dict[int, list[torch.Tensor]]) -> None:
        """``label`` goes from stage to stage: the target, its share, and the number of parts."""
        module, stash = self._plan.training.module, {}
        if self._asynchronous and self._depth:
            # The weights will have moved on by the time of this micro-batch's backward pass.
            trained = ((name, p) for name, p in self._weights.items() if p.requires_grad)
            stash = {name: p.detach().clone().requires_grad_() for name, p in trained}
            sends, output = torch.func.functional_call(module, stash, tuple(values))
        else:
            sends, output = module(*values)
        target, share, _ = label
        labels = {self._rank + 1: _map_batched(torch.Tensor.detach, label)}
        sent = {to: self._link.send((sends[to], labels.get(to)), to) for to in sends}
        loss = self._loss(output, target) if self._rank == self._last else None
        self._in_flight.append(_MicroBatch(share, received, sent, loss, stash))

    def _backward(self) -> None:
        batch = self._in_flight.popleft()
        pairs, loss = [], math.nan
        if batch.loss is not None:
            pairs.append((batch.loss, torch.full_like(batch.loss, batch.share)))
            loss = batch.loss.item()
        for reader, tensors in batch.sent.items():
            (gradients, loss), _ = self._read(reader)
            pairs += [(t, g) for t, g in zip(tensors, gradients, strict=True) if g is not None]
        torch.autograd.backward([t for t, _ in pairs], [g for _, g in pairs])
        for source, leaves in batch.received.items():
            self._link.send(([leaf.grad for leaf in leaves], loss), source)
        self._losses.append((batch.share, loss))
        if self._asynchronous:
            for name, version in batch.stash.items():
                self._weights[name].grad = version.grad
            self._update()

    def _update(self) -> None:
        require_finite(self._weights)
        self._tables.check_step(None)
        push_together(self._tables, 1.0)
        if self.optimizer is not None:
            self.optimizer.step()
        for parameter in self._weights.values():
            parameter.grad = None

    def _receive(self, stage: Stage) -> tuple[list[Any], Any, dict[int, list[torch.Tensor]]]:
        """Return the stage's arguments, the label that came with them, and their leaves."""
        values, labels, leaves = [], {}, {}
        for source in stage.sources:
            (arrived, labels[source]), leaves[source] = self._read(source)
            values += arrived
        return values, labels[self._rank - 1], leaves

    def _read(self, source: int) -> tuple[Any, list[torch.Tensor]]:
        message, leaves = self._link.receive(source)
        if message is GOODBYE:
            self._neighbours.remove(source)
            raise InputError(
                f"worker {source} returned while worker {self._rank} still runs the pipeline; "
                "all workers must make the same calls of step and predict"
            )
        return message, leaves

    def _split(self, inputs: Sequence[Any], target: Any) -> list[tuple[Any, ...]]:
        """Return the inputs, target and share of the rows of each micro-batch."""
        sizes = {each.shape[self._batch_dim] for each in tensors_in((inputs, target)) if each.ndim}
        if len(sizes) != 1 or 0 in sizes:
            raise InputError(
                f"inputs and target must be tensors with one number of rows, above 0, along "
                f"batch_dim={self._batch_dim}; they have {sorted(sizes)}"
            )
        (rows,) = sizes
        count = min(self._micro_batches, rows)
        parts = []
        for start, end in pairwise(rows * index // count for index in range(count + 1)):
            cut = methodcaller("narrow", self._batch_dim, start, end - start)
            parts.append((*_map_batched(cut, (inputs, target)), (end - start) / rows))
        return parts

    def _capture(self) -> dict[str, Any]:
        self.flush()
        return _saved.capture(self._model, self.optimizer)

    def _leave(self) -> None:
        while self._unaware:
            self._link.send(GOODBYE, self._unaware.pop())


def _arguments(inputs: Any) -> tuple[Any, ...]:
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)


def _map_batched(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """Apply ``function`` to the tensors that have rows, within tuples, lists and dicts."""
    return torch.fx.node.map_aggregate(
        value, lambda each: function(each) if torch.is_tensor(each) and each.ndim else each
    )


def _same(ours: Any, theirs: Any) -> bool:
    pairs = zip(tensors_in(ours), tensors_in(theirs), strict=False)
    return all(torch.equal(a, b) or torch.equal(a.nan_to_num(), b.nan_to_num()) for a, b in pairs)
