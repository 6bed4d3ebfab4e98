"""Noticing input that is sorted by its labels and that can only be read from its start.

To mix such files, their sizes as text must be known. That takes a pass, which others are spared.
"""

from typing import Any

import numpy as np

from mpips._datasets import layout
from mpips.data._sources import ByteSource
from mpips.data.files.file import File
from mpips.data.files.together import share_out

_MOST_FILES = 4
_MOST_BYTES = 8 << 20  # of each; a rare label needs many rows to show that it is not sorted


def sizes_if_sorted(source: ByteSource, ps: Any) -> list[int] | None:
    """Return each file's size as text, if they need mixing. Collective, unless ``ps`` is None."""
    costly = sorted((it for it in source.files if not it.seekable), key=lambda it: -it.size)
    if not costly or not source.format.labelled:
        return None
    quiet = ByteSource(source.data, source.format, True, None, None, source.table)
    if not any(share_out(ps, lambda file: _starts_sorted(quiet, file), costly[:_MOST_FILES])):
        return None
    sizes, labels = zip(*share_out(ps, lambda file: _ends(quiet, file), source.files), strict=True)
    is_worth_it = sum(sizes) >= layout.SMALLEST_STRIPED_BYTES and len(set().union(*labels)) > 1
    return list(sizes) if is_worth_it else None


def _starts_sorted(source: ByteSource, file: File) -> bool:
    """Say whether the first labels only rise, only fall, or come in one long run each."""
    runs, rows = np.empty(0, np.float32), 0
    for block in source.blocks(file, 0, _MOST_BYTES):
        if len(batch := source.parse(block)):
            labels, rows = np.append(runs, batch.labels), rows + len(batch)
            runs = labels[np.append(True, labels[1:] != labels[:-1])]
            steps = np.sign(np.diff(runs))
            in_runs = 2 * len(runs) <= rows and len(np.unique(runs)) == len(runs)
            if not (in_runs or abs(steps.sum()) == len(steps)):
                return False
    return rows > 0


def _ends(source: ByteSource, file: File) -> tuple[int, set[float]]:
    """Return a file's size as text, and the extreme labels of its first and last blocks."""
    ends: list[Any] = []
    for block in source.blocks(file):
        ends[1:] = [block]
    found = [batch.labels for batch in map(source.parse, ends) if len(batch)]
    extremes = {float(label) for labels in found for label in (labels.min(), labels.max())}
    return ends[-1].end if ends else 0, extremes
