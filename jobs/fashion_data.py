"""Fashion-MNIST for the jobs beside this file. Debian's dataset-fashion-mnist installs it."""

import argparse
import gzip
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from mpips.errors import InputError


def parser(description: str | None, epochs: int) -> argparse.ArgumentParser:
    """Return a parser with the flags that the jobs share."""
    flags = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    flags.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    flags.add_argument("--out", help="checkpoint folder; the same command resumes from it")
    flags.add_argument("--epochs", type=int, default=epochs)
    flags.add_argument("--batch-size", type=int, default=256, help="rows a step, on all workers")
    flags.add_argument("--lr", type=float, default=0.002)
    return flags


class FashionMNIST:
    def __init__(self, folder: Path, batch_size: int) -> None:
        self._images, self._labels = _read(folder, "train")
        self._test_images, self._test_labels = _read(folder, "t10k")
        self._batch_size = batch_size
        self.steps_per_epoch = math.ceil(len(self._labels) / batch_size)

    def rest_of_epoch(
        self, step: int, part: tuple[int, int] = (0, 1)
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """Yield share i of n of each batch, from ``step`` to the end of its epoch.

        The step alone fixes the batch, so a job can resume with any number of workers.
        """
        epoch, done = divmod(step, self.steps_per_epoch)
        order = torch.randperm(len(self._labels), generator=torch.Generator().manual_seed(epoch))
        for batch in order.split(self._batch_size)[done:]:
            rows = batch[part[0] :: part[1]]
            yield _scaled(self._images.index_select(0, rows)), self._labels[rows].long()

    def accuracy(self, predict: Callable[[torch.Tensor], torch.Tensor]) -> float:
        with torch.no_grad():
            scores = torch.cat([predict(_scaled(part)) for part in self._test_images.split(1000)])
        return (scores.argmax(dim=1) == self._test_labels).double().mean().item()


def _read(folder: Path, split: str) -> tuple[torch.Tensor, torch.Tensor]:
    def contents(name: str, header_bytes: int) -> torch.Tensor:
        if not (path := folder / f"{split}-{name}-ubyte.gz").exists():
            raise InputError(f"{path} is missing; install dataset-fashion-mnist, or pass --data")
        raw = gzip.decompress(path.read_bytes())
        return torch.tensor(np.frombuffer(raw, np.uint8, offset=header_bytes))

    return contents("images-idx3", 16).view(-1, 28 * 28), contents("labels-idx1", 8)


def _scaled(images: torch.Tensor) -> torch.Tensor:
    return images.float().div_(80).sub_(1)
