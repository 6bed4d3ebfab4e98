"""A Fashion-MNIST classifier under any data-parallel strategy.

mpiexec -n 4 python jobs/fashion_mnist.py --strategy ring --out run1
"""

import argparse
from collections.abc import Iterator

import fashion_data
import torch
from torch import nn

import mpips
from mpips.torch import AllReduce, Averaging, DataParallel, ParameterServer

STRATEGIES = {
    "allreduce": AllReduce,
    "ring": lambda: AllReduce("ring"),
    "averaging": lambda period=10: Averaging(period),
    "bsp": lambda lag=0: ParameterServer(mpips.BSP(lag)),
    "ssp": lambda staleness=2: ParameterServer(mpips.SSP(staleness)),
    "softsync": lambda pushes=2: ParameterServer(mpips.SoftSync(pushes)),
    "asp": lambda: ParameterServer(mpips.ASP()),
}


def strategy(text: str) -> AllReduce | Averaging | ParameterServer:
    name, *numbers = text.lower().split(":")
    if name not in STRATEGIES:
        raise argparse.ArgumentTypeError(f"choose from {', '.join(STRATEGIES)}")
    return STRATEGIES[name](*map(int, numbers))


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    flags = fashion_data.parser(__doc__, epochs=5)
    flags.add_argument(
        "--strategy",
        type=strategy,
        default="allreduce",
        help="allreduce, ring, averaging:PERIOD, bsp, bsp:LAG, ssp:S, softsync:N or asp",
    )
    return flags.parse_args(arguments)


def epochs(
    ps: mpips.Worker, data: fashion_data.FashionMNIST, flags: argparse.Namespace
) -> Iterator[nn.Module]:
    """Train, and yield the model after each epoch."""
    torch.manual_seed(ps.seed)
    model = nn.Sequential(nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters(), lr=flags.lr)
    trainer = DataParallel(ps, model, optimizer, strategy=flags.strategy)
    for epoch in range(ps.step // data.steps_per_epoch, flags.epochs):
        optimizer.param_groups[0]["lr"] = flags.lr * (1 - epoch / flags.epochs)
        for images, labels in trainer.batches(data.rest_of_epoch(ps.step, (ps.rank, ps.size))):
            nn.functional.cross_entropy(model(images), labels).backward()
            trainer.step(len(labels))
        yield model


def train(ps: mpips.Worker, flags: argparse.Namespace) -> None:
    data = fashion_data.FashionMNIST(flags.data, flags.batch_size)
    for model in epochs(ps, data, flags):
        if ps.rank == 0:
            epoch = ps.step // data.steps_per_epoch
            print(f"epoch {epoch}: test accuracy {data.accuracy(model):.4f}", flush=True)


if __name__ == "__main__":
    flags = parse()
    mpips.run(lambda ps: train(ps, flags), checkpoint_dir=flags.out)
