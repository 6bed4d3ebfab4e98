"""The defaults of a model of implicit feedback. All follow the number of groups in the data."""

import math

from mpips._models.mf.als.least_squares import BLOCK_BYTES
from mpips._models.mf.als.objective import Census

_RANKS_PER_GROUP, _SPARE_RANK, _RANK_STEP, _MOST_RANK = 0.8, 64, 32, 1024
_MEMORY_SHARE = 0.5  # the rest is for growing tables, and for later days
_ALPHA = 1.5  # times the root of the groups
# The penalty, as a share of what would just suppress a factor that fits only noise. Balance
# gives the small rows more weight, and so more noise.
_STRENGTH, _STRENGTH_OF_BALANCE = 0.36, 0.2
_BALANCED_FROM = 9  # groups; in denser data, sizes tell too much to be evened out


def default_rank(census: Census, server_memory: int) -> int:
    """Return a rank that can tell the groups of the data apart, if the servers can hold it."""
    # A sweep is quickest while a worker can hold either table whole.
    quick = BLOCK_BYTES / (4 * max(census.users, census.items))
    enough = _RANKS_PER_GROUP * census.groups + _SPARE_RANK
    wanted = _RANK_STEP * max(int(min(enough, quick) // _RANK_STEP), 1)
    fitting = int(_MEMORY_SHARE * server_memory / (4 * (census.users + census.items)))
    return max(1, min(wanted, fitting, _MOST_RANK))


def default_weights(census: Census, alpha: float | None) -> dict[str, float]:
    """Return the objective's settings. The sparser the pairs, the more each must count."""
    root = math.sqrt(census.groups)
    alpha = alpha or float(f"{_ALPHA * root:.2g}")
    balance = round(max(1 - math.sqrt(_BALANCED_FROM) / root, 0), 2)
    strength = _STRENGTH + _STRENGTH_OF_BALANCE * balance
    return {
        "alpha": alpha,
        "l2": float(f"{strength * alpha * census.noise:.3g}"),
        "count_power": 0.2,
        "balance": balance,
    }
