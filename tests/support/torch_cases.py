"""Small float64 models and batches, and single-process PyTorch as their reference."""

import torch
from subgroups import first_ranks
from torch import nn
from torch.nn.functional import mse_loss

import mpips

TOLERANCE = 1e-7
OPTIMIZERS = {
    "sgd": lambda parameters: torch.optim.SGD(parameters, lr=0.05),
    "momentum": lambda parameters: torch.optim.SGD(parameters, 0.05, 0.9, weight_decay=0.01),
    "adagrad": lambda parameters: torch.optim.Adagrad(parameters, lr=0.05),
    "adam": lambda parameters: torch.optim.Adam(parameters, lr=0.01),
}


class Skip(nn.Module):
    """The first layer's output and the input both reach past the middle of the model."""

    shape = (4,)

    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 8)
        self.middle = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
        self.last = nn.Linear(12, 2)
        self.scale = nn.Parameter(torch.ones(2))

    def forward(self, x):
        early = torch.tanh(self.first(x))
        return self.last(torch.cat([self.middle(early) + early, x], dim=1)) * self.scale


class StackedLSTM(nn.Module):
    shape = (5, 4)

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.LSTM(size, 6, batch_first=True) for size in (4, 6, 6))
        self.head = nn.Linear(6, 2)

    def forward(self, x):
        rows, state = x.size(0), None
        for layer in self.layers:
            x, state = layer(x, state)
        return self.head(x[:, -1].reshape(rows, -1))


def build(kind, seed=0):
    torch.manual_seed(seed)
    return kind().double()


def batch(step, rows=12, shape=(4,)):
    generator = torch.Generator().manual_seed(step)
    return tuple(torch.randn(rows, *s, generator=generator).double() for s in (shape, (2,)))


def share(ps, *tensors):
    """Return this worker's rows of a batch; a higher rank gets more."""
    bounds = [len(tensors[0]) * rank**2 // ps.size**2 for rank in (ps.rank, ps.rank + 1)]
    return [tensor[slice(*bounds)] for tensor in tensors]


def train_alone(model, optimizer, batches):
    """Return the losses."""
    optimizer, losses = OPTIMIZERS[optimizer](model.parameters()), []
    for x, y in batches:
        optimizer.zero_grad()
        losses.append(mse_loss(model(x), y))
        losses[-1].backward()
        optimizer.step()
    return [loss.item() for loss in losses]


def step(trainer, x, y):
    mse_loss(trainer(x), y).backward()
    trainer.step(len(x))


def on(workers, work, **options):
    """Run ``work(ps)`` on so many workers, and return its result there."""
    with first_ranks(workers) as comm:
        result = mpips.run(work, comm=comm, servers="colocated", **options) if comm else None
    return result


def assert_same_weights(model, reference, tolerance=TOLERANCE):
    """Compare the weights that are in memory."""
    ours, theirs = (m if isinstance(m, dict) else m.state_dict() for m in (model, reference))
    assert ours.keys() == theirs.keys()
    held = [name for name, tensor in ours.items() if not tensor.is_meta]
    assert held
    pair = ({name: weights[name] for name in held} for weights in (ours, theirs))
    torch.testing.assert_close(*pair, rtol=0, atol=tolerance)


def assert_replicas_equal(ps, model):
    raw = [t.detach().reshape(-1).view(torch.uint8).numpy() for t in model.state_dict().values()]
    assert len(set(ps.comm.allgather(b"".join(map(bytes, raw))))) == 1
