"""A parameter server for HPC clusters. Start with ``mpips.train`` or ``mpips.run``."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mpips import data, errors, filters, initializers, metrics, optim, training
    from mpips._answers.model import load
    from mpips._datasets.dataset import Dataset
    from mpips._launch.run import run
    from mpips._tables.array import Array
    from mpips._tables.exchange import Exchange
    from mpips._tables.table import Table
    from mpips._train import train
    from mpips._worker.worker import Worker
    from mpips.consistency import ASP, BSP, SSP, SoftSync
    from mpips.errors import Preempted
    from mpips.keys import KeyRange

__version__ = "0.3.0"

__all__ = [
    "ASP",
    "BSP",
    "SSP",
    "Array",
    "Dataset",
    "Exchange",
    "KeyRange",
    "Preempted",
    "SoftSync",
    "Table",
    "Worker",
    "data",
    "errors",
    "filters",
    "initializers",
    "load",
    "metrics",
    "optim",
    "run",
    "train",
    "training",
]

# Each name is imported when first used, so that importing mpips is quick and starts nothing.
_HOMES = {
    **dict.fromkeys(["ASP", "BSP", "SSP", "SoftSync"], "consistency"),
    "Array": "_tables.array",
    "Dataset": "_datasets.dataset",
    "Exchange": "_tables.exchange",
    "KeyRange": "keys",
    "Preempted": "errors",
    "Table": "_tables.table",
    "Worker": "_worker.worker",
    "load": "_answers.model",
    "run": "_launch.run",
    "train": "_train",
}
_OPTIONAL_MODULES = ("collectives", "pooling", "sklearn", "torch")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in _HOMES:
            globals()[name] = getattr(import_module(f"mpips.{_HOMES[name]}"), name)
            return globals()[name]
        if name in __all__ or name in _OPTIONAL_MODULES:
            return import_module(f"mpips.{name}")
        raise AttributeError(f"module 'mpips' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)
