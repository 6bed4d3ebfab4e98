"""Seeded random sequences of what people do to a model, against plain PyTorch in one process."""

import copy
import os
import random

import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch_cases import assert_replicas_equal, assert_same_weights, batch, on, share

import mpips
from mpips.torch import AllReduce, Averaging, DataParallel, Embedding, ParameterServer
from mpips.torch.parallel import _buckets

pytestmark = pytest.mark.mpi(min_size=3)
IDS, RATE = 7, 0.05
SEEDS = range(int(os.environ.get("MPIPS_TWIN_SEEDS", 2)))


class Network(nn.Module):
    """Two embeddings share a table, and one of them is called twice."""

    def __init__(self, first, second):
        super().__init__()
        self.embeddings = nn.ModuleList([first, second])
        self.dense = nn.ModuleList([nn.Linear(3, 5), nn.Linear(5, 5), nn.Linear(5, 2)])

    def forward(self, ids):
        first, second = self.embeddings
        hidden = first(ids[:, 0]) * second(ids[:, 1]) + first(ids[:, 2])
        for layer in self.dense:
            hidden = layer(hidden.tanh())
        return hidden


class Pair:
    """A wrapped model and its twin. Each ``do_`` method does one thing to both."""

    def __init__(self, ps, strategy, seed):
        self.ps, self.strategy, self.choices = ps, strategy, random.Random(seed)
        self.clip_norm = 0.3 if seed % 2 else None
        self.table = ps.table(
            f"rows {seed}", 3, "float64", optimizer=mpips.optim.SGD(RATE), consistency=mpips.BSP()
        )
        torch.manual_seed(seed)
        tied = nn.Embedding(IDS, 3)
        self.twin = Network(tied, tied).double()
        self.model = Network(Embedding(self.table), Embedding(self.table)).double()
        self.models = self.model, self.twin
        # Averaged weights equal one process only under plain SGD.
        momentum = 0 if isinstance(strategy, Averaging) else 0.9
        self.optimizers = [
            torch.optim.SGD(
                [
                    {"params": model.dense.parameters(), "momentum": momentum},
                    {"params": model.embeddings.parameters()},
                ],
                RATE,
            )
            for model in self.models
        ]
        self.trainer = DataParallel(
            ps, self.model, self.optimizers[0], strategy, clip_norm=self.clip_norm
        )
        self.do_keep()
        self.do_go_back()

    def backward(self, scale=1.0):
        number = self.choices.randrange(10**6)
        ids = torch.randint(IDS, (12, 3), generator=torch.Generator().manual_seed(number))
        whole = ids, batch(number)[1]
        for model, (x, y) in zip(self.models, [share(self.ps, *whole), whole], strict=True):
            if (loss := scale * mse_loss(model(x), y)).requires_grad:
                loss.backward()
        return len(share(self.ps, ids)[0])

    def do_step(self):
        for _ in range(self.choices.choice([1, 1, 2])):
            rows = self.backward()
        self.trainer.step(rows)
        if self.clip_norm:
            nn.utils.clip_grad_norm_(self.twin.parameters(), self.clip_norm)
        self.optimizers[1].step()
        self.twin.zero_grad()

    def do_drop_a_batch(self):
        self.backward(self.choices.choice([1000.0, torch.nan]))
        set_to_none = self.choices.random() < 0.5
        for each in self.choices.choice([self.models, self.optimizers]):
            each.zero_grad(set_to_none)
        self.do_step()

    def part(self):
        return self.choices.choice(["", "embeddings", "dense", "dense.0", "dense.1", "dense.2"])

    def do_freeze(self):
        path = self.part()
        for model in self.models:
            model.get_submodule(path).requires_grad_(False)

    def do_thaw(self):
        path = self.part()
        for model in self.models:
            for parameter in model.get_submodule(path).parameters():
                parameter.requires_grad = True

    def do_keep(self):
        self.kept = copy.deepcopy(self.twin.state_dict())

    def do_go_back(self):
        # A free-running worker puts at once, so none may still be reading.
        self.ps.barrier()
        for model in self.models:
            model.load_state_dict(self.kept)

    def do_load_on_one_worker(self):
        loader = self.choices.randrange(self.ps.size)
        weights = {k.removeprefix("dense."): v for k, v in self.kept.items() if "dense" in k}
        for model in self.models if self.ps.rank == loader else [self.twin]:
            model.dense.load_state_dict(weights)
        self.trainer.synchronize()

    def do_write(self):
        layer = self.choices.randrange(3)
        write = self.choices.choice(
            [
                lambda weight: nn.init.constant_(weight, 0.1),
                lambda weight: weight.data.clamp_(-0.3, 0.3),
                lambda weight: weight.data[1, 1].add_(0.5),
                lambda weight: setattr(weight, "data", -weight.data),
            ]
        )
        for model in self.models:
            write(model.dense[layer].weight)

    def do_change_the_rate(self):
        rate = self.choices.uniform(0.01, 0.1)
        for optimizer in self.optimizers:
            optimizer.param_groups[0]["lr"] = rate
        for _ in self.trainer.batches([]):
            pass

    def do_replace_a_layer(self):
        if not isinstance(self.strategy, ParameterServer):
            layer = nn.Linear(5, 5).double()
            for model, optimizer in zip(self.models, self.optimizers, strict=True):
                model.dense[1] = copy.deepcopy(layer)
                optimizer.add_param_group({"params": model.dense[1].parameters()})

    def do_convert_and_back(self):
        for model in self.models:
            model.dense.float()
            model.to("cpu", torch.float64)

    def do_reload_the_optimizer(self):
        if not isinstance(self.strategy, ParameterServer):
            for optimizer in self.optimizers:
                optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))

    def check(self):
        self.trainer.synchronize()
        self.ps.barrier()
        assert_replicas_equal(self.ps, self.model)
        assert_same_weights(self.model.dense, self.twin.dense)
        rows = torch.from_numpy(self.table.pull(range(IDS)))
        torch.testing.assert_close(rows, self.twin.embeddings[0].weight, rtol=0, atol=1e-7)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("strategy", "workers"),
    [
        (AllReduce(), 3),
        (AllReduce("ring"), 1),
        (Averaging(1), 2),
        (Averaging(4), 1),
        (ParameterServer(mpips.BSP()), 3),
        (ParameterServer(mpips.ASP()), 1),
    ],
    ids=repr,
)
def test_any_sequence_matches_the_twin(strategy, workers, monkeypatch):
    monkeypatch.setattr(_buckets, "_BUCKET_BYTES", 100)
    actions = [name for name in vars(Pair) if name.startswith("do_")] + ["do_thaw"]

    def work(ps):
        for seed in SEEDS:
            pair, done = Pair(ps, strategy, seed), []
            for action in pair.choices.sample(actions * 2, 2 * len(actions)):
                getattr(pair, action)()
                if pair.choices.random() < 0.7:
                    pair.do_step()
                done.append(action)
                ours, theirs = (model.dense.state_dict() for model in pair.models)
                torch.testing.assert_close(ours, theirs, msg=f"seed {seed}, after {done}")
            pair.check()

    on(workers, work)
