"""The defaults of a model of implicit feedback."""

import math

from mpips._models.als.objective import Census
from mpips._models.als.sweeps import BLOCK_BYTES

_RANKS_PER_GROUP, _RANK_STEP, _MOST_RANK = 1.5, 32, 1024
_MEMORY_SHARE = 0.5  # the rest is for growing tables, and for later days
_ALPHA = 1.5  # times the root of the groups
# The penalty, as a share of what would just suppress a factor that fits only noise.
_STRENGTH = 0.36


def default_rank(census: Census, server_memory: int) -> int:
    """Return a rank that can tell the groups of the data apart, if the servers can hold it."""
    # A sweep is quickest while a worker can hold either table whole.
    quick = BLOCK_BYTES / (4 * max(census.users, census.items))
    steps = min(math.ceil(_RANKS_PER_GROUP * census.groups / _RANK_STEP), quick // _RANK_STEP)
    wanted = _RANK_STEP * max(int(steps), 1)
    fitting = int(_MEMORY_SHARE * server_memory / (4 * (census.users + census.items)))
    return max(1, min(wanted, fitting, _MOST_RANK))


def default_weights(census: Census, alpha: float | None) -> dict[str, float]:
    """Return the objective's settings. The sparser the pairs, the more each must count."""
    alpha = alpha or float(f"{_ALPHA * math.sqrt(census.groups):.2g}")
    return {
        "alpha": alpha,
        "l2": float(f"{_STRENGTH * alpha * census.noise:.3g}"),
        "count_power": 0.2,
    }
