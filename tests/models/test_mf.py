"""``mpips train mf``: its kernel, its quality and its predictions."""

import numpy as np
import pyarrow as pa
import pytest
from commands import real, run_commands, train
from launcher import run_mpips
from planted import summary_of
from planted_ratings import write_ratings
from pyarrow import csv
from references import HIGHEST_RMSE

import mpips
from mpips._kernels.models.factorization import Side, descend

WORKERS = [1, pytest.param(4, marks=pytest.mark.slow)]


@pytest.mark.parametrize("damped", [False, True])
@pytest.mark.parametrize("rank", [0, 5, 19, 32])
def test_the_kernel_takes_the_steps_of_plain_numpy(rank, damped):
    random, sides = np.random.default_rng(rank), (Side(rank), Side(rank))
    for counts in [(7, 9), (20, 3)]:  # one side grows, and one keeps its room
        rows = [random.normal(0, 0.3, (count, 1 + rank)).astype(np.float32) for count in counts]
        rates = [0.1 * random.random((2, count), np.float32) for count in counts]
        penalties = [random.random((3, count), np.float32) for count in counts]
        chosen = [random.integers(count, size=100, dtype=np.int32) for count in counts]
        ratings = random.normal(3, 1, 100).astype(np.float32)

        after, squares = [side.astype(float) for side in rows], 0
        for *pair, rating in zip(*chosen, ratings, strict=True):
            old = [after[side][row].copy() for side, row in enumerate(pair)]
            lr = [rates[side][:, row].repeat([1, rank]) for side, row in enumerate(pair)]
            slopes = [np.append(1, other[1:]) for other in old[::-1]]
            error = rating - 3 - old[0][0] - old[1][0] - old[0][1:] @ old[1][1:]
            squares += error**2
            errors = np.repeat([error, np.clip(error, -1.5, 1.5)], [1, rank])
            errors /= 1 + damped * (lr[0] @ slopes[0] ** 2 + lr[1] @ slopes[1] ** 2)
            shared = penalties[0][2, pair[0]] + penalties[1][2, pair[1]]
            for side, row in enumerate(pair):
                penalty = (penalties[side][:2, row] + [0, shared]).repeat([1, rank])
                kept = old[side] / (1 + lr[side] * penalty)
                after[side][row] = kept + lr[side] * errors * slopes[side]

        for side, *arrays in zip(sides, rows, rates, penalties, chosen, strict=True):
            side.load(*arrays)
        assert descend(*sides, ratings, 3, 1.5, damped) == pytest.approx(squares, rel=1e-4)
        for side, before, moved in zip(sides, rows, after, strict=True):
            shares = random.random((2, len(before)), np.float32)
            expected = (before - moved) * shares.T.repeat([1, rank], axis=1)
            side.subtract_from(before, shares)
            np.testing.assert_allclose(before, expected, atol=1e-5)


@pytest.mark.parametrize("row", [-1, 2])
def test_the_kernel_refuses_a_rating_without_a_row(row):
    rows, rates, penalties = (np.ones((height, 2), np.float32) for height in (2, 2, 3))
    with pytest.raises(IndexError, match="outside"):
        Side(1).load(rows, rates, penalties, np.int32([0, row]))


@pytest.mark.parametrize("workers", WORKERS)
def test_defaults_on_real_ratings(data, tmp_path, workers):
    commands = [train(real(data, name), tmp_path / name, model="mf") for name in HIGHEST_RMSE]
    run_commands(commands, ranks=workers)
    for name, highest in HIGHEST_RMSE.items():
        assert summary_of(tmp_path / name)["test"]["rmse"] <= highest, name


@pytest.mark.parametrize("workers", WORKERS)
def test_factors_beat_biases_on_low_rank_ratings(tmp_path, workers):
    files = write_ratings(tmp_path, 100_000, 10_000, users=1000, items=500, rank=5)
    commands = [
        train(files, tmp_path / "factors", model="mf"),
        train(files, tmp_path / "biases", "--rank", 0, model="mf"),
    ]
    run_commands(commands, ranks=workers)
    factors, biases = (summary_of(tmp_path / n)["test"]["rmse"] for n in ("factors", "biases"))
    assert factors <= 0.8 * biases
    assert factors <= 0.55  # the noise alone is 0.5


def test_the_defaults_suit_ratings_in_any_unit_and_a_high_rate_is_told(tmp_path):
    random = np.random.default_rng(0)
    user, item = random.integers(50, size=(2, 4000))
    stars = random.normal(size=50)[user] * random.normal(size=50)[item] + random.normal(size=4000)
    runs = {unit: tmp_path / str(unit) for unit in (1e-3, 1, 1e4)}
    for unit, run in runs.items():
        table = pa.table({"user": user, "item": item, "rating": unit * stars})
        csv.write_csv(table, path := f"{run}.csv")
    run_commands([["train", "mf", f"{r}.csv", "--epochs", 4, "--out", r] for r in runs.values()])
    found = [summary_of(run)["rmse"] / unit for unit, run in runs.items()]
    assert found == pytest.approx([found[1]] * 3, rel=0.01)  # only the first biases differ
    done = run_mpips("train", "mf", path, "--lr", 1, "--out", tmp_path / "high", status=2)
    assert "the learning rate 1 is too high" in done.stderr


@pytest.mark.slow
def test_factors_do_no_harm_on_skewed_play_counts(data, tmp_path):
    files = real(data, "lastfm")
    runs = {(rank, epochs): tmp_path / f"{rank}-{epochs}" for rank in (0, 32) for epochs in (0, 20)}
    commands = [
        train(files, out, "--rank", rank, *["--epochs", epochs] * bool(epochs), model="mf")
        for (rank, epochs), out in runs.items()
    ]
    run_commands(commands)
    rmse = {key: summary_of(out)["test"]["rmse"] for key, out in runs.items()}
    for epochs in (0, 20):
        assert rmse[32, epochs] <= 1.001 * rmse[0, epochs]


def test_every_consistency_model_learns_and_counts_each_rating_once(tmp_path, nodes):
    files = write_ratings(tmp_path, 20_000, 2000, users=150, items=100, rank=2)
    models = ["asp", "ssp:1", "bsp", "softsync:2"]
    commands = [
        train(files, tmp_path / m, "--consistency", m, "--epochs", 8, model="mf") for m in models
    ]
    run_commands(commands, ranks=3, nodes=nodes)
    for model in models:
        assert summary_of(tmp_path / model)["test"]["rmse"] < 0.7, model
        counts = mpips.load(tmp_path / model)["user_counts"].pull(np.arange(150))
        assert counts.sum() == 20_000, model


def test_text_ids_and_unseen_users_and_items(tmp_path):
    stars = {"ann": (5, 4), "bob": (2, 1)}
    lines = [f"{who};film {n};{pair[n]}" for who, pair in stars.items() for n in (0, 1)] * 50
    (tmp_path / "r.csv").write_text("\n".join(["User;Item;Rating", *lines]))
    run_mpips("train", "mf", tmp_path / "r.csv", "--out", tmp_path / "run")
    (tmp_path / "new.csv").write_text("user,item\nann,film 0\nann,new\nnew,film 1\nnew,new\n")
    printed = run_mpips("predict", tmp_path / "run", tmp_path / "new.csv").stdout
    known, new_item, new_user, both_new = map(float, printed.split())
    assert known == pytest.approx(5, abs=0.2)
    assert both_new == pytest.approx(3)
    assert new_user < both_new < new_item


def test_implicit_factors_that_overflow_are_refused():
    pairs = dict(zip(("user", "item"), np.divmod(np.arange(0, 100, 3), 10), strict=True))
    settings = {"alpha": 1, "l2": 1e39, "rank": 4, "server_memory": "64M", "quiet": True}
    with np.errstate(all="ignore"), pytest.raises(mpips.errors.InputError, match="diverged"):
        mpips.train("mf", pairs, implicit=True, **settings)
