import numpy as np
import pytest
from numpy.testing import assert_allclose

from mpips._kernels.models.softmax import softmax_loss


@pytest.mark.parametrize("classes", [1, 3, 16, 17, 1000])
@pytest.mark.parametrize("spread", [0.1, 5, 1000])
def test_losses_and_slopes_are_numpys(classes, spread):
    random = np.random.default_rng(classes)
    margins = 1e6 + spread * random.normal(size=(20, classes))
    true = np.arange(20), random.integers(classes, size=20)
    shifted = margins - margins.max(axis=1, keepdims=True)
    logs = shifted - np.logaddexp.reduce(shifted, axis=1, keepdims=True)
    losses, slopes = softmax_loss(margins, true[1])
    assert_allclose(losses, -logs[true], atol=5e-7)
    assert_allclose(slopes, np.exp(logs) - np.eye(classes)[true[1]], atol=5e-7)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [0, 7, 19])
def test_a_margin_that_is_not_finite_shows_in_its_row_alone(bad, place):
    margins = np.zeros((2, 20))
    margins[0, place] = bad
    losses, slopes = softmax_loss(margins, np.array([1, 1]))
    assert np.isnan(losses).tolist() == np.isnan(slopes).all(axis=1).tolist() == [True, False]


def test_targets_that_do_not_fit_are_refused():
    for targets, error in ([0], ValueError), ([0, 3], IndexError), ([-1, 0], IndexError):
        with pytest.raises(error):
            softmax_loss(np.zeros((2, 3)), np.array(targets))
