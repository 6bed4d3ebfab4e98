import ast
import os
import signal
import sys
from pathlib import Path

import pytest
from launcher import Job, run_pytest

import mpips

pytestmark = [pytest.mark.torch, pytest.mark.slow]
RANKS = Path(__file__).parent / "ranks"

LOADING = """
import sys, time, mpips
from torch.utils.data import DataLoader

def work(ps):
    counts = ps.table("counts")
    for _ in DataLoader(range(10_000), num_workers=1, multiprocessing_context=sys.argv[2]):
        counts.push([1], [1])
        print("training", flush=True)
        time.sleep(0.05)
        ps.clock()

mpips.run(work, checkpoint_dir=sys.argv[1], server_memory="16M")
"""


def test_pytorch_is_reached_by_public_names_alone():
    nodes = [
        node
        for path in (Path(mpips.__file__).parent / "torch").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
    ]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    ours = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    methods = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    private = {name for name in methods | {it.attr for it in attributes} if name[0] == "_"}
    private = {name for name in private if not name.endswith("__")}
    assert not private - ours - methods

    import torch

    module = torch.nn.Linear(1, 1)
    theirs = module, module.weight, torch.optim.SGD(module.parameters())
    assert not private.intersection(name for each in theirs for name in dir(each))


def test_on_ranks(nodes):
    # It takes a minute alone, and up to five while other tests share two cores with it.
    run_pytest(RANKS, ranks=3, nodes=nodes, timeout=900)


@pytest.mark.parametrize(("number", "start"), [(signal.SIGTERM, "fork"), (signal.SIGUSR1, "spawn")])
def test_a_signal_that_also_reaches_a_data_loader_saves_the_job(number, start, tmp_path):
    with Job([sys.executable, "-c", LOADING, tmp_path, start]) as job:
        job.wait_until(lambda: "training" in job.stdout)
        os.killpg(job.process.pid, number)
        job.wait(status=75)
    saved = mpips.load(tmp_path)
    assert saved["counts"].pull([1]).item() == saved.step > 0
