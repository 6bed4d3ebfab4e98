"""The function from a data set's statistics and a job's size to settings."""

import numpy as np
import pytest

from mpips._models.fm.command import FM
from mpips._models.fm.training import factor_slopes
from mpips._models.linear.defaults import Job, Statistics, choose
from mpips.training import Settings
from mpips.training._option import options_of

TEXT = Statistics(
    rows=15_000,
    entries=20,
    scale=0.7,
    occurrences=100,
    unseen=0.08,
    shared=0.5,
    shared_in_own_units=1,
    label_mean=0.3,
    label_std=0.5,
    weight=1,
)


def given(**options):
    defaults = {name: option.parse(None) for name, option in options_of(FM).items()}
    return Settings(**defaults | {"loss": "logistic"} | options)


@pytest.mark.parametrize("solver", ["ftrl", "sgd"])
@pytest.mark.parametrize("workers", [1, 32])
def test_every_choice_has_a_flag_and_none_jumps_with_the_rows(solver, workers):
    job, settings = Job(workers, held_out_rows=10_000, outputs=10), given(solver=solver)
    chosen = [
        choose(TEXT._replace(rows=rows), job, settings) for rows in np.geomspace(1e3, 1e9, 300)
    ]
    assert chosen[0].keys() <= vars(settings).keys()
    for name in chosen[0].keys() - {"patience"}:
        assert np.abs(np.diff(np.log([each[name] for each in chosen]))).max() < 0.15, name


def test_a_long_epoch_must_gain_more_and_is_not_waited_out():
    job = Job(held_out_rows=10_000, outputs=100)
    short, long = (choose(TEXT._replace(rows=n), job, given(loss="softmax")) for n in (1e3, 1e7))
    assert (short["patience"], long["patience"]) == (3, 1)
    assert short["min_gain"] == pytest.approx(1e-4)
    assert long["min_gain"] == pytest.approx(0.001 * np.log(100))


def test_only_many_classes_of_plain_features_get_dropout():
    jobs = Job(outputs=3), Job(), Job(outputs=3, is_standardised=True)
    assert [choose(TEXT, job, given())["dropout"] for job in jobs] == [0.08, 0, 0]


def test_rates_do_not_fall_as_workers_are_added():
    data = TEXT._replace(rows=4e9)
    alone, two, many = (choose(data, Job(workers), given()) for workers in (1, 2, 2800))
    assert many | {"factor_lr": None} == two | {"factor_lr": None}
    assert alone["factor_lr"] / 2 < many["factor_lr"] < two["factor_lr"] < alone["factor_lr"]
    assert many["lr"] == alone["lr"]


def test_the_factors_see_no_error_that_all_rows_share():
    slopes = np.float32([[6, 0, 1], [0, 0, 0], [-2, 0, 3]])  # the second row has no weight
    found = factor_slopes(slopes, workers=10**9)
    assert found.dtype == np.float32
    assert np.allclose(found, [[3, 0, 0], [0, 0, 0], [-3, 0, 0]], atol=1e-5)
    assert np.allclose(factor_slopes(slopes[:1], workers=1), slopes[:1], rtol=0.01)
