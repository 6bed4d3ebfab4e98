"""The formulas that the tables are compared with are PyTorch's."""

import numpy as np
import pytest
from reference_optimizers import OPTIMIZERS, ReferenceRows


@pytest.mark.slow
@pytest.mark.torch
@pytest.mark.parametrize("name", ["sgd", "momentum", "adagrad", "adam"])
def test_the_reference_matches_torch(name):
    import torch

    ours = OPTIMIZERS[name]
    reference = ReferenceRows(ours, 4, 3)
    weights = torch.zeros(4, 3, dtype=torch.float64, requires_grad=True)
    theirs = getattr(torch.optim, type(ours).__name__)([weights], **vars(ours))
    for step, gradient in enumerate(np.random.default_rng(0).normal(size=(10, 4, 3))):
        reference.lr = theirs.param_groups[0]["lr"] = 0.1 if step < 5 else 0.02
        weights.grad = torch.from_numpy(gradient)
        theirs.step()
        reference.push(np.arange(4), gradient)

    np.testing.assert_allclose(reference.values, weights.detach(), atol=1e-12)
