"""Runs that stop by themselves and keep their best epoch."""

import os
import runpy
import signal
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from launcher import ROOT
from mpi4py import MPI
from planted import metrics_of, summary_of

import mpips
from mpips.errors import InputError
from mpips.training import _reports as records
from mpips.training import _validation as validation

ROWS = 1000
# Each row has a rare value that says nothing, and so high a rate soon learns those by heart.
OVERFITS = {"label": "clicked", "lr": 1, "batch_size": 50}


def clicks(seed):
    random = np.random.default_rng(seed)
    site, visitor = random.integers(4, size=ROWS), random.integers(400, size=ROWS)
    table = pd.DataFrame({"site": site, "visitor": visitor}).map("v{}".format)
    return table.assign(clicked=(site - 1.5 > random.logistic(size=ROWS)).astype(int))


@pytest.mark.parametrize("kind", ["linear", "fm"])
def test_the_best_epoch_is_kept(train, folder, kind):
    valid, test = clicks(1), clicks(2)
    options = {"valid": valid, "test": test, "patience": 2, "keep_checkpoints": 1, **OVERFITS}
    model = train(kind, clicks(0), folder, **options)
    summary, epochs = summary_of(folder), metrics_of(folder)
    losses = [epoch["valid"]["logloss"] for epoch in epochs]
    best = int(np.argmin(losses))
    assert (summary["best_epoch"], summary["epochs"]) == (best + 1, best + 3)
    assert model.evaluate(valid)["logloss"] == pytest.approx(losses[best])
    assert mpips.load(folder / "latest").evaluate(valid)["logloss"] == pytest.approx(losses[-1])
    assert summary["test"] == epochs[best]["test"] == pytest.approx(model.evaluate(test))

    MPI.COMM_WORLD.Barrier()
    model = train(kind, clicks(0), folder, **options | {"patience": 3, "test": valid})
    assert summary_of(folder)["epochs"] == best + 4
    assert summary_of(folder)["test"]["logloss"] == pytest.approx(losses[best])
    with pytest.raises(InputError, match="other --valid data"):
        train(kind, clicks(0), folder, **options | {"valid": test})


def test_small_data_is_not_wasted_and_plenty_is_read_once(train, folder, monkeypatch):
    model = train("linear", clicks(0), folder / "few", **OVERFITS)
    summary = summary_of(folder / "few")
    best = summary["best_epoch"]
    rows = np.diff([0, *(epoch["rows_seen"] for epoch in metrics_of(folder / "few"))]).tolist()
    assert 0.7 * ROWS < rows[0] < 0.9 * ROWS
    assert rows == [rows[0]] * (best + 3) + [ROWS] * best
    keys = np.concatenate([keys for keys, _ in model["weights"].scan()])
    assert {f"visitor={name}" for name in clicks(0).visitor} < set(model.names(keys))

    monkeypatch.setattr(validation, "_ENOUGH_ROWS", ROWS // 25)
    train("linear", clicks(0), folder / "plenty", **OVERFITS)
    rule = summary_of(folder / "plenty")["validation"]
    assert (rule["share"], rule["refit_epochs"], rule["stopped_early"]) == (0.04, 0, True)


def ratings():
    random = np.random.default_rng(0)
    user, item = random.integers(40, size=(2, ROWS))
    return pd.DataFrame({"user": user, "item": item, "rating": user % 3 + random.random(ROWS)})


@pytest.mark.parametrize("kind", ["linear", "mf"])
def test_one_rank_ends_with_the_model_of_so_many_epochs_whatever_the_test(train, folder, kind):
    data, options = (ratings(), {"patience": 1}) if kind == "mf" else (clicks(0), OVERFITS)
    misleading = data.assign(**{data.columns[2]: data.iloc[::-1, 2].to_numpy()})
    model = train(kind, data, folder / "default", test=misleading, **options)
    epochs = summary_of(folder / "default")["best_epoch"]
    plain = train(kind, data, folder / "plain", epochs=epochs, **options | {"patience": None})
    assert "valid" not in summary_of(folder / "plain")
    assert summary_of(folder / "plain")["rows_seen"] == epochs * ROWS
    np.testing.assert_allclose(model.predict(data), plain.predict(data), atol=1e-6)


@pytest.mark.parametrize("share", [None, 0.3])
def test_stops_after_every_epoch_change_nothing(train, folder, monkeypatch, share):
    data, options = clicks(0), {"valid_share": share, "consistency": "bsp", **OVERFITS}
    unbroken = train("linear", data, folder / "unbroken", **options)
    record = records.append_metrics

    def record_and_stop(*arguments):
        record(*arguments)
        os.kill(os.getpid(), signal.SIGUSR1)

    monkeypatch.setattr(records, "append_metrics", record_and_stop)
    run, model, while_stopped = folder / "stopped", None, []
    while model is None:
        with suppress(mpips.Preempted):
            model = train("linear", data, run, **options)
        while_stopped.append(mpips.load(run).path == (run / "tags/best").resolve())
        MPI.COMM_WORLD.Barrier()
    assert len(while_stopped) > 2
    assert all(while_stopped[:-2])
    for name in ("epochs", "best_epoch", "rows_seen"):
        assert summary_of(run)[name] == summary_of(folder / "unbroken")[name]
    np.testing.assert_allclose(model.predict(data), unbroken.predict(data), atol=1e-5)


def test_a_model_of_ones_own_passes_the_checks_on_any_ranks():
    kmeans = runpy.run_path(ROOT / "jobs" / "kmeans.py")["KMeans"]
    random = np.random.default_rng(0)
    data, held_out = (
        9 * np.eye(3)[random.integers(3, size=n)] + random.random((n, 3)) for n in (900, 90)
    )
    assert (
        len(mpips.training.check_model(kmeans, data, held_out, clusters=3, server_memory="32M"))
        == 7
    )
