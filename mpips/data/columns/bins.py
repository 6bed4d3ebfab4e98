"""Cutting a column of numbers or times into nested bins, and naming those."""

import math
from array import array
from collections.abc import Callable
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.bins import ABOVE_ZERO, find_edges

RESOLUTIONS = (4, 16, 64)
DAY = 86400

# The edges of each resolution, the finest first. A bin holds its lower edge.
Levels: TypeAlias = tuple[tuple[float, ...], ...]


def find_levels(values: NDArray[np.float64], counts: NDArray[np.int64], most: int) -> Levels:
    """Return the edges of about ``most`` bins or fewer, given distinct values with their counts."""
    resolutions = np.array(sorted({min(bins, most) for bins in RESOLUTIONS}))
    edges, coarsest = find_edges(values, counts, resolutions)
    levels = (tuple(edges[coarsest <= level].tolist()) for level in range(len(resolutions)))
    return tuple(dict.fromkeys(levels))[::-1]


def find_day_levels(seconds: NDArray[np.float64], most: int) -> Levels:
    """Return edges at midnight. All the future falls in the last bin, so that has a whole week."""
    days = seconds // DAY
    distinct = np.unique(np.minimum(days, days.max(initial=-math.inf) - 6), return_counts=True)
    levels = find_levels(*distinct, most)
    return tuple(tuple(float(DAY * math.ceil(day)) for day in edges) for edges in levels)


def lowered_for_float32(edges: tuple[float, ...]) -> tuple[float, ...]:
    """Lower each short edge, such as 0.7, to what a 32-bit float makes of it, 0.69999999.

    In a dict or an ONNX input such a float is a double, and must still fall on its edge.
    """
    return tuple(
        low if below < low < edge and abs(edge) < 1e7 and float(f"{edge:.7g}") == edge else edge
        for below, low, edge in zip((-math.inf, *edges), array("f", edges), edges, strict=False)
    )


def bin_names(
    levels: Levels, first: int, prefix: str, show: Callable[[float], str]
) -> list[list[str]]:
    """Return, for each finest bin, the distinct bins from level ``first`` on that hold it."""
    edges = levels[0] if levels else ()
    shown = list(map(show, edges))
    starts = [f"{prefix}(-inf, ", *(f"{prefix}[{text}, " for text in shown)]
    ends = [*(f"{text})" for text in shown), "inf)"]
    if ABOVE_ZERO in edges:
        zero = edges.index(ABOVE_ZERO)
        starts[zero + 1], ends[zero] = f"{prefix}(0, ", "0]"
    only_zero = f"{prefix}[0, 0]"
    place_of = {edge: place for place, edge in enumerate(edges, 1)}
    names: list[list[str]] = [[] for _ in starts]
    for level in levels[first:]:
        for low, high in pairwise([0, *map(place_of.__getitem__, level), len(starts)]):
            name = starts[low] + ends[high - 1]
            name = prefix + "0" if name == only_zero else name
            if name not in names[low]:
                for held in names[low:high]:
                    held.append(name)
    return names


def show_number(number: float) -> str:
    return repr(number).removesuffix(".0")


def show_time(seconds: float) -> str:
    return str(np.datetime64(math.ceil(seconds), "s"))
