"""A residual Fashion-MNIST classifier, cut into one stage per worker.

mpiexec -n 3 python jobs/pipeline.py --schedule async --out run1
"""

import fashion_data
import torch
from torch import nn

import mpips
from mpips.torch import Pipeline


class Network(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.stem = nn.Linear(784, width)
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.head = nn.Linear(width, 10)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        hidden = first = self.stem(images).relu()
        for block in self.blocks:
            hidden = hidden + block(hidden).relu()
        return self.head(hidden + first)


def train(ps: mpips.Worker) -> None:
    data = fashion_data.FashionMNIST(flags.data, flags.batch_size)
    with torch.device("meta"):  # no worker ever holds the whole model
        model = Network(flags.width, flags.depth)
    pipeline = Pipeline(
        ps,
        model,
        torch.zeros(flags.batch_size, 784),
        loss=nn.functional.cross_entropy,
        optimizer=lambda parameters: torch.optim.Adam(parameters, lr=flags.lr),
        schedule=flags.schedule,
        micro_batches=flags.micro_batches,
    )
    if ps.rank == 0:
        print(pipeline.plan)
    for epoch in range(ps.step // data.steps_per_epoch, flags.epochs):
        pipeline.optimizer.param_groups[0]["lr"] = flags.lr * (1 - epoch / flags.epochs)
        for images, labels in data.rest_of_epoch(ps.step):
            pipeline.step(images, labels)
        accuracy = data.accuracy(pipeline.predict)
        if ps.rank == 0:
            print(f"epoch {epoch + 1}: test accuracy {accuracy:.4f}", flush=True)


parser = fashion_data.parser(__doc__, epochs=4)
parser.add_argument("--schedule", choices=["gpipe", "1f1b", "async"], default="1f1b")
parser.add_argument("--micro-batches", type=int, default=4)
parser.add_argument("--width", type=int, default=128)
parser.add_argument("--depth", type=int, default=4)
flags = parser.parse_args()
mpips.run(train, checkpoint_dir=flags.out)
