"""A neural recommender: embeddings on the servers, and all-reduced dense layers.

mpiexec -n 4 python jobs/recommender.py train.csv --test test.csv --out run1
python jobs/recommender.py --test test.csv --out run1      scores the saved model, without MPI
"""

import argparse
from typing import Any

import numpy as np
import torch
from torch import nn

import mpips
import mpips.data
import mpips.metrics
from mpips.torch import AllReduce, DataParallel, Embedding, load_state_dict


class Recommender(nn.Module):
    """Column 0 of a row is a bias. The rest meet in a dot product and in a small network."""

    def __init__(self, users: Any, items: Any, mean: float = 0.0) -> None:
        super().__init__()
        self.users, self.items = Embedding(users), Embedding(items)
        self.network = nn.Sequential(nn.Linear(2 * users.dim, 32), nn.ReLU(), nn.Linear(32, 1))
        self.register_buffer("mean", torch.tensor(mean))

    def forward(self, batch: mpips.data.Batch) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the predicted ratings, and the squared size of the rows behind each."""
        user, item = self.users(batch.keys[0::2]), self.items(batch.keys[1::2])
        both = torch.cat([user, item], dim=1)
        factored = user[:, 0] + item[:, 0] + (user[:, 1:] * item[:, 1:]).sum(dim=1)
        return self.mean + factored + self.network(both)[:, 0], both.square().sum(dim=1)


def rmse(model: Recommender, path: str, ps: Any = None) -> float:
    labels, predictions = [np.empty(0)], [np.empty(0)]
    with torch.no_grad():
        for batch in mpips.data.read(path, format="ratings", part=ps and (ps.rank, ps.size)):
            labels.append(batch.labels)
            predictions.append(model(batch)[0].numpy())
    return mpips.metrics.rmse(np.concatenate(labels), np.concatenate(predictions), ps=ps)


def mean_rating(ps: mpips.Worker) -> float:
    share = mpips.data.read(flags.train, format="ratings", part=(ps.rank, ps.size))
    sums = sum(((batch.labels.sum(), len(batch)) for batch in share), np.zeros(2))
    total, count = ps.allreduce(sums)
    return float(total / count)


def train(ps: mpips.Worker) -> None:
    torch.manual_seed(ps.seed)
    rows = {"optimizer": mpips.optim.Adagrad(flags.lr), "init": mpips.initializers.Normal(0.02)}
    users, items = (ps.table(name, flags.dim, combine=True, **rows) for name in ("users", "items"))
    ratings = ps.dataset("ratings", flags.train, format="ratings", batch_size=flags.batch_size)
    model = Recommender(users, items, 0.0 if ps.restored else mean_rating(ps))
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4)
    trainer = DataParallel(ps, model, optimizer, strategy=AllReduce())
    for epoch in range(flags.epochs):
        start = ps.step
        for batch in trainer.batches(ratings.epoch(epoch)):
            predictions, sizes = model(batch)
            errors = predictions - torch.tensor(batch.labels)
            (errors.square() + flags.l2 * sizes).mean().backward()
            trainer.step(len(batch))
        if flags.test and ps.step > start:  # an epoch that an earlier launch finished has no steps
            error = rmse(model, flags.test, ps)
            if ps.rank == 0:
                print(f"epoch {epoch + 1}: test RMSE {error:.4f}", flush=True)


def score() -> None:
    saved = mpips.load(flags.out)
    model = Recommender(saved["users"], saved["items"])
    model.load_state_dict(load_state_dict(flags.out))
    print(f"test RMSE {rmse(model, flags.test):.4f}")


parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("train", nargs="*", help="tables of user, item and rating")
parser.add_argument("--test")
parser.add_argument("--out", required=True, help="checkpoint folder; the same command resumes")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--batch-size", type=int, default=256, help="rows a step, on each worker")
parser.add_argument("--dim", type=int, default=16)
parser.add_argument("--lr", type=float, default=0.05)
parser.add_argument("--l2", type=float, default=0.1)
flags = parser.parse_args()
if flags.train:
    mpips.run(train, checkpoint_dir=flags.out)
elif flags.test:
    score()
else:
    parser.error("give ratings to train on, or --test to score the saved model")
