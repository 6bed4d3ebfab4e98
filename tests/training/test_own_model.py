"""A user's model, as a script and from Python, and the checks that any model can run."""

import json
import os
import runpy
import signal
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from launcher import ROOT, Job, run_mpips, run_python
from planted import metrics_of, summary_of

import mpips
from mpips.errors import InputError
from mpips.training import Model, Option, Role, check_model, values

SCRIPT = ROOT / "jobs" / "kmeans.py"
KMeans = runpy.run_path(SCRIPT)["KMeans"]
SMALL = {"server_memory": "32M", "quiet": True}


def blobs(rows, seed):
    """Return points around four corners, sorted by their corner, and that corner."""
    random = np.random.default_rng(seed)
    corner = np.sort(random.integers(4, size=rows))
    points = 1000 + 20 * np.eye(4)[corner] + random.normal(size=(rows, 4))
    return pd.DataFrame(points.round(3), columns=list("abcd")), corner


def are_the_same_clusters(found, planted):
    return len(set(zip(found, planted, strict=True))) == len(set(found)) == len(set(planted))


class Regression(Model):
    """A dense layer, and a count of steps that lowers the rate."""

    options = (Option("lr", values.POSITIVE, "The first rate.", role=Role.TUNES),)
    raw_numbers = True

    def setup(self, run):
        run.choose(lr=0.02, batch_size=20)
        run.array("layer", 2)
        self.steps_done = run.earlier.state["steps"] if run.earlier else 0

    def reset(self):
        super().reset()
        self.steps_done = 0

    def step(self, batch):
        self.steps_done += 1
        errors = self.predict(batch) - batch.labels
        self.tables["layer"].push(-self.settings.lr / self.steps_done * errors @ batch.numbers)
        return errors @ errors

    def score(self, batch):
        return {"loss": np.square(self.predict(batch) - batch.labels)}

    def predict(self, batch):
        return batch.numbers @ self.tables["layer"].pull()

    def state_dict(self):
        return {"steps": self.steps_done}


def lines(rows, seed):
    points = np.random.default_rng(seed).normal(size=(rows, 2))
    return pd.DataFrame(points, columns=["a", "b"]).assign(y=points @ [3, -2])


def test_the_script_is_short_and_uses_public_names_alone():
    text = SCRIPT.read_text()
    assert len(text.splitlines()) <= 50
    assert "._" not in text


def test_a_script_stops_resumes_on_other_ranks_continues_and_answers(tmp_path):
    points, corner = blobs(600, 0)
    rows = ("0 " + " ".join(f"{7**k}:{x}" for k, x in enumerate(row)) for row in points.values)
    (tmp_path / "a.svm").write_text("\n".join(rows))
    train = [SCRIPT, "train", "a.svm", "--clusters", 4, "--out", "run", "--valid-share", 0.2]
    with Job([sys.executable, *train, "--patience", 10**6, "--epochs", 10**6], cwd=tmp_path) as job:
        job.wait_until(lambda: "mpips: epoch" in job.stderr)
        os.kill(job.process.pid, signal.SIGUSR1)
        job.wait(status=75)
    epochs = len(metrics_of(tmp_path / "run")) + 2
    run_python(*train, "--epochs", epochs, ranks=3, cwd=tmp_path)
    seen = [epoch["rows_seen"] for epoch in metrics_of(tmp_path / "run")]
    assert seen == [seen[0] * (epoch + 1) for epoch in range(epochs)]
    assert summary_of(tmp_path / "run")["valid"]["squared_distance"] < 4.5

    found = run_python(SCRIPT, "predict", "run", "a.svm", cwd=tmp_path).stdout.split()
    assert are_the_same_clusters(found, corner)
    refusal = run_mpips("predict", "run", "a.svm", cwd=tmp_path, status=2).stderr
    assert "'kmeans', which is not built in" in refusal
    run_python(SCRIPT, "plot", "run", "--out", "run.svg", cwd=tmp_path)
    assert "validation squared distance" in (tmp_path / "run.svg").read_text()

    later = mpips.train(KMeans, tmp_path / "a.svm", continue_from=tmp_path / "run", **SMALL)
    assert later.predict(tmp_path / "a.svm").tolist() == list(map(int, found))


def test_from_python_on_a_table(tmp_path):
    (points, corner), (new, new_corner) = blobs(500, 0), blobs(100, 1)
    model = mpips.train(KMeans, points, tmp_path, clusters=4, **SMALL)
    assert model.summary == json.loads((tmp_path / "summary.json").read_text())
    assert model.summary["input"]["rows_read"] == 500
    assert {"batch_size", "consistency", "valid_share"} <= set(model.summary["chosen"])
    found = [*model.predict(points), *mpips.load(tmp_path, model=KMeans).predict(new)]
    assert are_the_same_clusters(found, [*corner, *new_corner])
    with pytest.raises(InputError, match="--clusters 4, not 5"):
        mpips.train(KMeans, points, tmp_path, clusters=5, **SMALL)
    with pytest.raises(InputError, match="train kmeans`, not regression"):
        mpips.load(tmp_path, model=Regression)
    with pytest.raises(InputError, match="built-in model is named 'linear'"):
        mpips.train(type("Linear", (Regression,), {}), points)


def test_a_new_column_moves_no_other_number(tmp_path):
    frame = pd.DataFrame(np.eye(3).repeat(40, axis=0) * [9, 20, 30], columns=list("xyz"))
    first = mpips.train(KMeans, frame, tmp_path / "1", clusters=3)
    assert set(first.summary["chosen"]) <= first.summary["settings"].keys()
    later = mpips.train(KMeans, frame.assign(a=0.5), continue_from=tmp_path / "1", epochs=1)
    assert later.evaluate(frame.assign(a=0.5))["squared_distance"] < 0.3


@pytest.mark.parametrize("width", [2, 3, 6])
def test_a_first_row_of_numbers_is_not_lost_as_a_header(tmp_path, width):
    np.savetxt(path := tmp_path / "x", np.random.default_rng(0).random((30, width)), "%.3f", ",")
    with pytest.raises(InputError, match="--header or --no-header"):
        mpips.train(KMeans, path)
    assert len(mpips.train(KMeans, path, header=False, epochs=1).predict(path)) == 30


def test_a_criterion_that_is_not_scored_is_named():
    with pytest.raises(InputError, match=r"criterion.*squared_distance"):
        mpips.train(type("Other", (KMeans,), {"criterion": "loss"}), np.eye(9), valid_share=0.5)


def test_sound_models_pass_the_checks():
    assert len(check_model(Regression, lines(200, 0), lines(50, 1), label="y", **SMALL)) == 7
    assert len(check_model(KMeans, blobs(200, 0)[0], blobs(50, 1)[0], clusters=4, **SMALL)) == 7


def forget_the_steps(self, run):
    Regression.setup(self, run)
    self.steps_done = 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"open": lambda self, _: setattr(self, "tables", {"layer": Zeros()})}, "the live one"),
        ({"predict": lambda self, it: Regression.predict(self, it) + it.numbers.mean()}, "rows"),
        ({"setup": forget_the_steps}, "a resumed run ends elsewhere"),
        ({"resumes_mid_epoch": False}, "a resumed run has seen"),
        ({"reset": lambda self: None}, "a second start"),
        ({"start": lambda self, old: None}, "init_from= it begins as if untrained"),
    ],
)
def test_the_checks_find_faults(fault, message):
    faulty = type("Faulty", (Regression,), fault)
    with pytest.raises(AssertionError, match=message):
        check_model(faulty, lines(200, 0), lines(50, 1), label="y", **SMALL)


class Zeros:
    def pull(self):
        return np.zeros(2)


def pairs(rows, seed):
    random = np.random.default_rng(seed)
    user = random.integers(60, size=rows)
    item = user % 4 * 10 + random.integers(10, size=rows)
    words = [" ".join(f"w{word}" for word in first + random.integers(5, size=8)) for first in item]
    liked = (user % 2 + random.random(rows) > 0.8).astype(int)
    return pd.DataFrame({"user": user, "item": item + 100, "rating": 1 + 3 * liked, "note": words})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "columns", "options"),
    [
        ("linear", "user item rating", {"label": "rating", "categorical": "user"}),
        ("linear", "user item rating", {"label": "rating", "solver": "darlin", "l2": 1}),
        ("fm", "user item rating", {"label": "rating", "categorical": "user,item"}),
        ("deep", "user item rating", {"label": "rating", "categorical": "user,item", "dim": 8}),
        ("mf", "user item rating", {"rank": 4}),
        ("mf", "user item", {"implicit": True, "rank": 4}),
        ("graph", "user item", {"dim": 8, "tolerance": 0.2}),
        ("lda", "note", {"text": "note", "topics": 4, "epochs": 20, "tolerance": 0.2}),
    ],
)
def test_so_do_the_built_in_ones(kind, columns, options):
    data, held_out = (pairs(rows, rows)[columns.split()] for rows in (1000, 300))
    if kind == "graph":
        data.columns = held_out.columns = ["source", "target"]
    assert {"resumes", "goes_on_by_init_from"} < {
        *check_model(kind, data, held_out, **options, **SMALL)
    }


def test_a_stop_during_set_up_or_at_an_epochs_end_saves_no_half_of_it(tmp_path):
    class Interrupted(Regression):
        def interrupt(self):
            os.kill(os.getpid(), signal.SIGUSR1)
            for _ in range(200):
                self.run.ps.barrier()

        def setup(self, run):
            if not run.earlier:
                self.interrupt()
            super().setup(run)
            self.ends = run.earlier.state["ends"] if run.earlier else 0

        def end_epoch(self, epoch, rows, loss):
            self.ends += 1
            if self.ends == 1:
                self.interrupt()
            return {"loss": loss / rows, "ends": self.ends}

        def state_dict(self):
            return super().state_dict() | {"ends": self.ends}

    train = partial(mpips.train, Interrupted, lines(200, 0), tmp_path, label="y", epochs=3, **SMALL)
    for _ in range(2):
        with pytest.raises(mpips.Preempted):
            train()
    assert train().summary.items() >= {"ends": 3, "rows_seen": 600}.items()
