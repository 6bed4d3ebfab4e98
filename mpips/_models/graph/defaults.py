"""The settings of a graph model that follow from its size and from the job's."""

from typing import Any

LARGEST_STEP = 512
"""The most edges in a step, unless --batch-size asks for more."""
_SMALLEST_STEP, _LOCKSTEP_SIZE = 32, 128
_STEPS_PER_WORKER = 64  # in an epoch; steps that are taken at once do not build on each other
_FULL_PENALTY, _FULL_PENALTY_ENTITIES = 0.05, 14_000
_PREFETCH_FROM_EDGES = 1_000_000
_FEW_INVERSES = 0.1


def defaults(
    edges: int, entities: int, with_inverse: float | None, workers: int, is_async: bool
) -> dict[str, Any]:
    """``with_inverse`` is the share of the edges whose relation has one, if some are set aside."""
    split = {}
    if with_inverse is not None:
        # An inverse gives a held-out edge away. But where two entities have several relations,
        # holding out all of them is a harder task than new edges are, and stops training early.
        split["split_by"] = "pair" if with_inverse > _FEW_INVERSES else "edge"
    step = edges // (_STEPS_PER_WORKER * max(workers, 2))
    return split | {
        "batch_size": min(max(step, _SMALLEST_STEP), LARGEST_STEP) if is_async else _LOCKSTEP_SIZE,
        # Small graphs are dense, and the full penalty holds their scores back.
        "penalty": _FULL_PENALTY * min(1, entities / _FULL_PENALTY_ENTITIES) ** 0.75,
        # Rows that are fetched a step ahead are staler, which only a large graph does not feel.
        "prefetch": is_async and edges >= _PREFETCH_FROM_EDGES,
    }
