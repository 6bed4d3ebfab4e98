"""The network of `train deep`, against NumPy and a PyTorch twin; and the blend of its two parts."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from planted import draw_classes

from mpips._kernels.models import network
from mpips._models.deep.blending import Blender, Trial, thinned
from mpips._models.deep.network import Pass, layer_shapes
from mpips.data import Batch
from mpips.pooling import Bags
from mpips.training._losses import Logistic, Loss

ALONE = SimpleNamespace(allreduce=lambda values: values)


def normal(random, *shape):
    return random.normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("shape", [(0, 2, 4), (3, 1, 5), (7, 5, 19)])
def test_the_kernels_agree_with_numpy(shape):
    random = np.random.default_rng(0)
    pooled, given = normal(random, *shape), normal(random, *shape)
    own, gradient = pooled[:, :-1], given.copy()
    network.add_pairs(pooled)
    np.testing.assert_allclose(pooled[:, -1], (own.sum(1) ** 2 - (own**2).sum(1)) / 2, atol=1e-5)
    network.pairs_gradient(pooled, gradient)
    through_pairs = given[:, -1:] * (own.sum(1, keepdims=True) - own)
    np.testing.assert_allclose(gradient[:, :-1], given[:, :-1] + through_pairs, atol=1e-5)

    sums, biases = given[:, 0], normal(random, shape[2])
    signals, gradient, of_biases = sums.copy(), np.ones_like(sums), biases.copy()
    network.rectify(signals, biases)
    np.testing.assert_array_equal(signals, np.maximum(sums + biases, 0))
    network.rectify_gradient(signals, gradient, of_biases)
    np.testing.assert_array_equal(gradient, signals > 0)
    np.testing.assert_array_equal(of_biases, gradient.sum(axis=0))

    with pytest.raises(ValueError, match="must be"):
        network.pairs_gradient(pooled, given[:, :, 1:].copy())
    with pytest.raises(ValueError, match="biases for"):
        network.rectify(signals, biases[1:])
    with pytest.raises(ValueError, match="must be"):
        network.rectify_gradient(signals, gradient, of_biases[1:])


@pytest.mark.torch
@pytest.mark.parametrize(("widths", "outputs"), [((6,), 1), ((9, 4, 5), 3)])
def test_the_gradients_are_those_of_a_pytorch_twin(widths, outputs):
    import torch

    random, (rows, slots, dim, keys, entries) = np.random.default_rng(1), (8, 3, 5, 12, 40)
    row = np.sort(random.integers(rows, size=entries))
    position, slot = random.integers([keys, slots], size=(entries, 2)).T
    vectors, values = normal(random, keys, dim), normal(random, entries)
    layers = [
        normal(random, *it) for it in layer_shapes((slots + 1) * dim, widths, outputs).values()
    ]
    slopes, offsets = normal(random, rows, outputs), row.searchsorted(np.arange(rows + 1))
    bags = Bags(position, offsets, values, fields=slot, field_count=slots + 1)
    forward = Pass(layers, bags.pool(vectors))
    of_pooled, of_layers = forward.gradients(slopes)

    twins = [torch.tensor(it, dtype=torch.float64, requires_grad=True) for it in (vectors, *layers)]
    pooled = torch.zeros(rows, slots, dim, dtype=torch.float64).index_put(
        (torch.tensor(row), torch.tensor(slot)),
        twins[0][position] * torch.tensor(values)[:, None],
        accumulate=True,
    )
    pairs = sum(first * second for first, second in combinations(pooled.unbind(1), 2))
    signals = inputs = torch.cat([pooled.flatten(1), pairs], dim=1)
    for layer in twins[1:-1]:
        signals = torch.relu(signals @ layer[:-1] + layer[-1])
    expected = torch.cat([inputs, signals], dim=1) @ twins[-1][:-1] + twins[-1][-1]
    expected.backward(torch.tensor(slopes).double())

    np.testing.assert_allclose(forward.outputs, expected.detach(), 1e-4, 1e-4)
    for found, twin in zip([bags.gradient(of_pooled, keys), *of_layers], twins, strict=True):
        np.testing.assert_allclose(found, twin.grad, 1e-4, 1e-3)


def test_a_blend_finds_the_planted_factors_under_sampled_negatives():
    random, offset = np.random.default_rng(2), 1.6
    linear, outputs = random.normal(-2, size=(20_000, 1)), normal(random, 20_000, 1)
    labels = draw_classes(random, (0.2 * linear + 1.3 * outputs - 1 + offset)[:, 0])
    trial = Trial(linear, outputs, 2 * labels.astype(np.float32) - 1, np.ones(20_000, np.float32))
    blender = Blender(ALONE, Logistic([0, 1], None), -2, 1, linear_is_calibrated=False)
    found = blender.fit([trial], blender.mean(), offset)
    assert found == pytest.approx((0.2, 1.3, -1), abs=0.07)
    shifted = blender.fit([trial], found._replace(shift=0), offset, only_shift=True)
    assert shifted == pytest.approx(found, abs=0.01)
    assert blender.fit([], found, offset) == found


def test_a_blend_of_amounts_drops_a_network_that_only_adds_noise():
    random = np.random.default_rng(3)
    linear = random.normal(5e4, 1e3, size=(100, 1))
    outputs = ((linear - 5e4) / 1e3 + normal(random, 100, 1) / 10).astype(np.float32)
    amounts = (linear[:, 0] + random.normal(size=100)).astype(np.float32)
    blender = Blender(ALONE, Loss(), 5e4, 1e3, linear_is_calibrated=True)
    found = blender.fit([Trial(linear, outputs, amounts, np.ones(100))], blender.mean(), 0)
    assert np.abs(found.margins(linear, outputs) - linear).max() < 1


@pytest.mark.parametrize("most", [30, 1000])
def test_thinned_rows_come_from_the_whole_of_a_sorted_file(most):
    count = 10_000
    ones = np.ones(count, np.float32)
    rows = Batch(ones.cumsum(), np.arange(count + 1), ones.astype(np.uint64), ones)
    kept = Batch.concatenate(thinned((rows[at : at + 100] for at in range(0, count, 100)), most))
    assert most / 2 <= len(kept) <= most + 1
    assert kept.labels.mean() == pytest.approx(count / 2, rel=0.05)
