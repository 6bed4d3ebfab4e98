"""Dense parameters as arrays on the servers, stepped by the twin of a PyTorch optimizer."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch

import mpips
from mpips import optim
from mpips._worker.framework import assign, serve_until_all_arrive, start_pull, start_push
from mpips.consistency import BSP, Consistency, slack_of
from mpips.errors import InputError
from mpips.torch.embedding._weight import groups_of
from mpips.torch.parallel._lock_step import Answers
from mpips.torch.parallel._replica import Replica, wide_gradient, wire_type
from mpips.torch.parallel._synchronizer import Synchronizer

_Twin = optim.SGD | optim.Adagrad | optim.Adam
_TWINS: dict[type, type[_Twin]] = {
    torch.optim.SGD: optim.SGD,
    torch.optim.Adagrad: optim.Adagrad,
    torch.optim.Adam: optim.Adam,
}
_UNSUPPORTED = ["amsgrad", "dampening", "maximize", "nesterov"]
_UNSUPPORTED += ["decoupled_weight_decay", "initial_accumulator_value", "lr_decay"]
FIXED_ON_SERVERS = (
    "under ParameterServer, parameters cannot be added, replaced or converted after wrapping, in "
    "the model or in the optimizer; do that before making DataParallel and freeze what is to wait "
    "with requires_grad_(False), or use AllReduce"
)


def _twin(optimizer: torch.optim.Optimizer | None, group: dict[str, Any]) -> _Twin:
    kind = _TWINS.get(type(optimizer))
    unsupported = [f" with {name}" for name in _UNSUPPORTED if kind and group.get(name)]
    if kind is None or unsupported:
        raise InputError(
            f"the servers cannot run {type(optimizer).__name__}{''.join(unsupported[:1])}; use "
            "plain SGD, Adagrad or Adam, or the AllReduce strategy, which takes any optimizer"
        )
    settings = {field.name: group[field.name] for field in fields(kind)}
    return kind(**dict[str, Any](settings, lr=float(group["lr"])))


def names_on_servers(replica: Replica) -> dict[str, str]:
    """Map each name of an optimised parameter to its first, which differs if it is tied."""
    first = {parameter: name for name, parameter in replica.parameters.items()}
    optimised = first.keys() & groups_of(replica.optimizer)
    named = replica.model.named_parameters(remove_duplicate=False)
    return {name: first[parameter] for name, parameter in named if parameter in optimised}


@dataclass
class _Weight:
    parameter: torch.Tensor
    index: int
    group: int
    array: mpips.Array
    #: What the servers last had. The parameter differs from it only if the program wrote to it.
    pulled: torch.Tensor

    def differs_from(self, values: torch.Tensor) -> bool:
        if values.dtype != self.pulled.dtype:
            return not torch.equal(values, self.pulled.to(values.dtype))
        return not np.array_equal(values.numpy(force=True), self.pulled.numpy())

    def start_push(self, share: float, decay: float) -> None:
        pushed = np.asarray(wide_gradient(self.parameter).numpy() * float(share))
        if decay:
            torch.from_numpy(pushed).add_(self.parameter.detach(), alpha=decay * share)
        start_push(self.array, pushed)


class ServerSynchronizer(Synchronizer):
    def __init__(
        self, ps: mpips.Worker, replica: Replica, consistency: Consistency, name: str
    ) -> None:
        super().__init__(replica)
        self._ps = ps
        self.keeps_replicas_equal = self.follows_mean = consistency == BSP()
        self.pulls_early = slack_of(consistency) != 0  # the next clock's weights, with its pushes
        self._twins = [_twin(replica.optimizer, group) for group in replica.groups]
        self._rates, self._settings = [twin.lr for twin in self._twins], list[dict[str, Any]]()
        self.array_names = {k: f"{name}.{first}" for k, first in names_on_servers(replica).items()}
        self.progress = {"steps": 0, "rows": 0.0}
        group_of = groups_of(replica.optimizer)
        self._weights = []
        for index, (key, parameter) in enumerate(replica.parameters.items()):
            if (group := group_of.get(parameter)) is not None:
                start = parameter.detach().to(wire_type(parameter.dtype)).numpy()
                array = ps.array(
                    self.array_names[key],
                    start.shape,
                    start.dtype,
                    optimizer=self._twins[group],
                    init=start,
                    consistency=consistency,
                )
                pulled = torch.from_numpy(np.empty(start.shape, start.dtype))
                self._weights.append(_Weight(parameter, index, group, array, pulled))
        self.pull(everything=True)

    def put_edits(self) -> None:
        """Give the servers what the program has written to the weights."""
        # Under BSP a put comes before the pushes of its clock, and one worker's is enough.
        for weight in [] if self.replica.layout.changed() else self.edited():
            weight.pulled.copy_(weight.parameter.detach())
            if self._ps.rank == 0 or not self.keeps_replicas_equal:
                assign(weight.array, weight.pulled.numpy())

    def unsent_edits(self) -> dict[str, torch.Tensor]:
        """Return by name the model's weights that the program has changed from the servers'."""
        weights = {weight.array.name: weight for weight in self._weights}
        return {
            key: values
            for key, values in self.replica.model.state_dict().items()
            if key in self.array_names and weights[self.array_names[key]].differs_from(values)
        }

    def edited(self) -> list[_Weight]:
        return [weight for weight in self._weights if weight.differs_from(weight.parameter)]

    def apply(self, rows: float, answers: Answers) -> None:
        self._set_rates(self._wanted_rates())
        if rows:
            self._push(rows / answers["rows"].sum())
        self.replica.agree()

    def before_own_step(self) -> None:
        """Follow, or refuse, what the program of a worker that runs freely has changed."""
        if self.replica.layout.changed():
            raise InputError(FIXED_ON_SERVERS)
        if self.edited():
            if self._ps.size > 1:
                raise InputError(
                    "weights were written while the workers run freely, which overwrites the "
                    "others' steps; follow the write with the trainer's synchronize(), or use BSP()"
                )
            self.put_edits()

    def apply_alone(self, rows: float) -> float:
        """Push without meeting the others, who are taken to have batches of the usual size.

        Return this worker's share of the rows.
        """
        if self._wanted_rates() != self._rates:
            raise InputError(
                "workers that run freely take a new learning rate only when batches() begins; "
                "change it between two loops over batches(), or use BSP()"
            )
        if not rows:
            return 0.0
        self.progress["steps"] += 1
        self.progress["rows"] += rows
        usual = self.progress["rows"] / self.progress["steps"]
        self._push(share := rows / (rows + (self._ps.size - 1) * usual))
        return share

    def pull(self, everything: bool = False, ahead: int = 0) -> None:
        """Give the model the servers' weights; frozen ones only with ``everything``."""
        used = self.replica.used | everything
        weights = [it for it in self._weights if it.parameter.requires_grad or used[it.index]]
        with self._ps.grouped():
            handles = [start_pull(it.array, it.pulled.numpy(), ahead) for it in weights]
        for weight, handle in zip(weights, handles, strict=True):
            handle.wait()
            weight.parameter.data.copy_(weight.pulled)
        if self.keeps_replicas_equal:
            serve_until_all_arrive(self._ps)

    def agree_on_rates(self) -> None:
        """Adopt the lowest learning rates that the workers' schedulers have reached. Collective."""
        if rates := self._wanted_rates():
            rates = self._ps.allreduce(np.array(rates), op="min").tolist()
            self._set_rates(rates)
            for group, rate in zip(self.replica.groups, rates, strict=True):
                group["lr"] = rate

    def _push(self, share: float) -> None:
        # Nothing waits for these: the pulls that follow are answered after them.
        for weight in self._weights:
            if self.replica.used[weight.index]:
                weight.start_push(share, self.replica.groups[weight.group]["weight_decay"])

    def _wanted_rates(self) -> list[float]:
        # A rate may be a tensor that is changed in place.
        settings = [group | {"lr": float(group["lr"])} for group in self.replica.settings]
        if settings != self._settings:
            wanted = [_twin(self.replica.optimizer, group) for group in settings]
            if [replace(it, lr=1) for it in wanted] != [replace(it, lr=1) for it in self._twins]:
                raise InputError(
                    f"the servers run {self._twins}, and only lr may change; now it is {wanted}"
                )
            self._settings = settings
        return [group["lr"] for group in settings]

    def _set_rates(self, rates: list[float]) -> None:
        for weight in self._weights:
            if rates[weight.group] != self._rates[weight.group]:
                weight.array.set_lr(rates[weight.group])
        self._rates = rates
