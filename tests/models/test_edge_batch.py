"""The kernel of graph training, against its loss in plain NumPy and that loss's slopes."""

import numpy as np
import pytest

from mpips._kernels.models.edge_batch import EdgeBatch
from mpips.training._negatives import chance_factor

PENALTY = 0.05


def as_complex(rows):
    real, imaginary = np.split(rows, 2, axis=-1)
    return real + 1j * imaginary


def plain_score(model, start, relation, end):
    if model == "complex":
        return (as_complex(start) * as_complex(relation) * as_complex(end).conj()).real.sum()
    if model == "transe":
        return -np.square(start + relation - end).sum() / 2
    return (start * relation * end).sum()


def plain_loss(model, edges, negatives, log_weights, tables):
    """Return the softmax loss and the penalty. ``tables`` map keys to rows."""
    entities, loss, penalty = tables[0], 0, 0
    for head, relation, tail in edges:
        for side, (start, answer) in enumerate([(head, tail), (tail, head)]):
            by = 1 if model == "dot" else tables[1 + side][relation]
            offsets = {end: log_weights[end] for end in negatives} | {start: 0}
            if model == "dot":
                del offsets[start]
            offsets[answer] = 0 if answer == start else log_weights[answer]
            scores = {
                end: plain_score(model, entities[start], by, entities[end]) + offset
                for end, offset in offsets.items()
            }
            loss += np.logaddexp.reduce(list(scores.values())) - scores[answer]
            for row in [entities[start], entities[answer], by][: 2 + (model != "dot")]:
                penalty += (np.abs(as_complex(row) if model == "complex" else row) ** 3).sum()
    return loss, PENALTY * penalty


@pytest.mark.parametrize("model", ["complex", "distmult", "transe", "dot"])
@pytest.mark.parametrize("dim", [4, 38])
def test_the_loss_and_its_gradient(model, dim):
    random = np.random.default_rng(dim)
    edges = random.integers(0, [25, 3, 25], (12, 3)).astype(np.uint64)
    edges[0, 2] = edges[0, 0]
    negatives = random.permutation(25)[:19].astype(np.uint64)
    log_weights = random.random(25, np.float32)
    batch = EdgeBatch(model, edges, negatives)
    keys = [batch.entity_keys, *[batch.relation_keys] * (0 if model == "dot" else 2)]
    rows = [random.normal(0, 0.5, (len(own), dim)).astype(np.float32) for own in keys]
    ways = [random.normal(size=each.shape) for each in rows]

    def moved(table, step):
        shifted = [
            r + step * (n == table) * w for n, (r, w) in enumerate(zip(rows, ways, strict=True))
        ]
        tables = [dict(zip(*each, strict=True)) for each in zip(keys, shifted, strict=True)]
        return plain_loss(model, edges, negatives, log_weights, tables)

    loss, gradients = batch.gradients(rows, log_weights[batch.entity_keys], PENALTY)
    assert loss == pytest.approx(moved(0, 0)[0], rel=1e-4)
    for table, gradient in enumerate(gradients):
        slope = (sum(moved(table, 1e-5)) - sum(moved(table, -1e-5))) / 2e-5
        assert (gradient * ways[table]).sum() == pytest.approx(slope, rel=1e-3, abs=1e-3)


def test_chances_follow_the_sizes_up_to_certainty():
    assert chance_factor(np.array([1.0, 100, 3, 4]), 2) == pytest.approx(1 / 8)
