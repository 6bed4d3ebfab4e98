"""A checkpoint's files as arrays in memory, for a model that must outlive its folder."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._checkpoint.files import FileReader, FileRecord

Datasets = dict[str, NDArray[Any]]

_ONLY_FOR_TRAINING = ("/state", "/writes", "/stamps", "/sketch")


class HeldFile(FileReader):
    """The datasets of a file, which were verified when they were read from it."""

    def __init__(self, folder: Path, record: FileRecord, datasets: Datasets) -> None:
        self.path, self._record, self._datasets = folder / record["file"], record, datasets

    def verify(self, *names: str) -> None:
        pass

    def read_into(self, name: str, first: int, out: NDArray[Any]) -> NDArray[Any]:
        out[...] = self._datasets[name].reshape(-1)[first : first + out.size].reshape(out.shape)
        return out

    def map(self, name: str) -> NDArray[Any]:
        view = np.asarray(self._datasets[name]).view()
        view.flags.writeable = False
        return view


def datasets_of(file: FileReader) -> Datasets:
    """Return all of a file that a saved model reads, which leaves out the optimizer's state."""
    if isinstance(file, HeldFile):
        return file._datasets
    names = [name for name in file._record["datasets"] if not name.endswith(_ONLY_FOR_TRAINING)]
    file.verify(*names)
    return {name: file.read(name) for name in names}
