"""``--plan`` says what a run then needs, and a run says where each rank's time went."""

import json
import re

import numpy as np
import pytest
from launcher import run_mpips, run_python

import mpips
from mpips._cli import key_growth
from mpips._cli.sizing import describe_job
from mpips._models.kinds import kind_of
from mpips._units import parse_bytes
from mpips.errors import InputError
from mpips.training._plan import Plan
from mpips.training._stragglers import slowness


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    path, random = tmp_path_factory.mktemp("plan") / "clicks.csv", np.random.default_rng(0)
    ids = random.zipf(1.2, (40_000, 3)) % 10**7
    np.savetxt(path, np.c_[ids, ids[:, 0] % 2], "a%d,b%d,c%d,%d", header="a,b,c,y", comments="")
    return path


def planned(kind, size, **options):
    lines = describe_job(Plan(kind_of(kind), options, needs_out=False), size)
    return dict(line.split(": ", 1) for line in lines)


def number(text):
    return int(re.search(r"[\d,]+", text)[0].replace(",", ""))


def test_a_plan_agrees_with_the_run(clicks, tmp_path, monkeypatch):
    plan = planned("linear", "1x1", data=clicks, label="y")
    model = mpips.train("linear", clicks, tmp_path, label="y", epochs=1, quiet=True)
    saved = sum(file.stat().st_size for file in model.path.glob("[sn]*.h5"))

    assert number(plan["distinct keys"]) == len(model["weights"])
    assert number(plan["batch size"]) == model.summary["settings"]["batch_size"]
    assert parse_bytes(plan["checkpoint"], "") == pytest.approx(saved, rel=0.1)
    monkeypatch.setattr(key_growth, "_MOST_ENTRIES", 20_000)
    sampled = planned("linear", "100x32", data=clicks, label="y")
    assert sampled["job"] == "100 nodes, 2,799 workers, 400 servers"
    assert "extrapolated" in sampled["distinct keys"]
    assert number(sampled["distinct keys"]) == pytest.approx(len(model["weights"]), rel=0.15)
    assert number(sampled["batch size"]) < number(plan["batch size"])


@pytest.mark.parametrize(
    ("kind", "line", "options", "keys"),
    [
        ("mf", "{0},{1},3", {}, "30 in users, 70 in items"),
        ("mf", "{0},{1}", {"implicit": True}, "30 in users, 70 in items"),
        ("graph", "a{0}\tb{1}", {}, "100 in entities"),
        ("lda", "1 {1}:2", {"format": "ldac"}, "70 in word_topic"),
        ("linear", "{2} {1}:1", {"solver": "darlin", "l1": 1}, "70 in weights"),
    ],
)
def test_every_model_is_planned(kind, line, options, keys, tmp_path):
    rows = tmp_path / "rows.txt"
    rows.write_text("".join(f"{line.format(n % 30, n % 70, n % 2)}\n" for n in range(210)))
    assert planned(kind, "4 X 8", data=rows, **options)["distinct keys"].startswith(keys)
    with pytest.raises(InputError, match="such as 100x32"):
        planned(kind, "32", data=rows, **options)


def test_a_plan_counts_dense_layers(tmp_path):
    (rows := tmp_path / "rows.svm").write_text("1 1:1\n0 2:1\n" * 50)
    plan = planned("deep", "1x64", data=rows, layers="1024,1024", server_memory="256M")
    sizes = dict(re.findall(r"(tables|ranks) ([^,]+)", plan["memory of a node"]))
    with_adam = 3 * 4 * 1024**2
    assert with_adam < parse_bytes(sizes["tables"], "") < 1.5 * with_adam
    assert parse_bytes(plan["checkpoint"], "") > with_adam


def test_a_plan_writes_nothing(clicks, tmp_path):
    flags = ["--label", "y", "--out", "run", "--plan", "8x4"]
    done = run_mpips("train", "fm", clicks, *flags, cwd=tmp_path, ranks=2)
    assert done.stdout.count("keys a request") == 1 and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("seconds", "rows", "slow"),
    [
        ([10, 11, 9], [100, 100, 100], []),
        ([10, 10, 10], [100, 100, 30], [2]),
        ([10, 30, 10], [100, 300, 100], [1]),
        ([0.1, 0.9], [100, 100], []),
        ([10, 0, 0], [100, 0, 0], []),
    ],
)
def test_a_straggler_is_slow_for_its_rows_or_has_too_many(seconds, rows, slow):
    assert slowness(np.array(seconds), np.array(rows)).nonzero()[0].tolist() == slow


SLOW_WORKER = """
import time
import mpips.training

class Uneven(mpips.training.Model):
    def setup(self, run):
        run.table("t")

    def steps(self, epoch):
        self.tables["t"].push([1, 2], [1, 1])
        time.sleep(2.5 * self.run.ps.rank)
        yield 10, 1.0

mpips.training.main(Uneven)
"""


@pytest.mark.slow
def test_every_rank_is_reported_and_a_straggler_is_named(clicks, nodes, tmp_path):
    flags = ["--label", "y", "--epochs", 1, "--servers", 1, "--out", tmp_path]
    done = run_python("-c", SLOW_WORKER, "train", clicks, *flags, ranks=4, nodes=nodes)
    ranks = json.loads((tmp_path / "summary.json").read_text())["ranks"]

    by_role = {rank["role"]: rank for rank in ranks}
    assert sorted(by_role) == ["scheduler", "server 0", "worker 0", "worker 1"]
    assert all(rank["host"] and rank["peak_memory"] > 10**7 for rank in ranks)
    assert [rank["role"] for rank in ranks if rank.get("straggler")] == ["worker 1"]
    assert by_role["worker 1"]["seconds"]["computing"] >= 2.5
    assert by_role["server 0"]["seconds"]["communicating"] > 0
    assert done.stderr.count("straggler: rank 3 (worker 1) on ") == 1
    run_mpips("plot", tmp_path, "--out", tmp_path / "plot.svg")
    assert "straggler on" in (tmp_path / "plot.svg").read_text()
