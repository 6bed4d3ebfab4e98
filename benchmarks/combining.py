"""What linear models and FMs send between nodes, and how much faster a second core makes them.

Settings are the defaults. Bytes and packets are counted at the loopback interface of a network
namespace, which needs root. ``MPIPS_BASELINE`` may name the ``mpips`` command of release 0.2.0.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

from harness import Report, interleave, one_core, run
from launcher import launch_prefix
from pair_log import PairLog
from training import train

RANKS_A_NODE, TEST_ROWS = 8, 200_000
BASELINE = os.environ.get("MPIPS_BASELINE")
_COUNTED = 'ip link set lo up && "$@" && grep lo: /proc/net/dev'


def counted_run(mpips: list[Any], nodes: int, out: Path, *arguments: object) -> dict[str, float]:
    """Return the test log loss, and the traffic for each row that was trained on."""
    shutil.rmtree(out, ignore_errors=True)
    launch = [*launch_prefix(nodes * RANKS_A_NODE, nodes), *mpips, "train", *arguments]
    flags = ["--out", out, "--server-memory", "500M"]
    done = run(["unshare", "--net", "sh", "-c", _COUNTED, "sh", *launch, *flags], timeout=3600)
    size, packets = map(int, done.stdout.rsplit("lo:", 1)[1].split()[:2])
    summary = json.loads((out / "summary.json").read_text())
    messages = sum(server["messages"] for server in summary["stats"]["servers"])
    counts = {"bytes": size, "packets": packets, "messages": messages}
    rows, loss = summary["rows_seen"], summary["test"]["logloss"]
    return {name: count / rows for name, count in counts.items()} | {"loss": loss}


def traffic(report: Report, options: Any, out: Path, model: str, *data: object) -> None:
    alone = train(out, model, *data, ranks=1)["test"]["logloss"]
    for nodes in options.nodes:
        title = f"{model}, {nodes} nodes of {RANKS_A_NODE}"
        now = counted_run([sys.executable, "-m", "mpips"], nodes, out, model, *data)
        losses = f"{now['loss']:.4f} - {alone:.4f}"
        label = f"{title}: log loss above one worker's"
        report.figure(label, now["loss"] - alone, at_most=0.002, of=losses)
        release = ["env", "-u", "PYTHONPATH", BASELINE]
        before = BASELINE and counted_run(release, nodes, out, model, *data)
        for count, most in ("bytes", 0.4), ("messages", 0.2), ("packets", None):
            if before:
                label = f"{title}: {count}, to those of 0.2.0"
                report.ratio(label, now[count], before[count], "a row", at_most=most)
            else:
                report.figure(f"{title}: {count}", now[count], "a row")


def speed_up(report: Report, options: Any, out: Path, model: str, data: Path) -> None:
    def seconds(**where: int) -> float:
        return train(out, model, data, "--epochs", 3, **where)["seconds"]

    layouts = {"one": one_core(partial(seconds, ranks=1))}
    layouts |= {nodes: partial(seconds, ranks=2, nodes=nodes) for nodes in (1, 2)}
    took = interleave(layouts, options.repeats)
    for nodes, label, least in (1, "two ranks of a node", 1.85), (2, "two nodes over TCP", 1.65):
        title = f"{model}: speed of {label}, to one core's"
        report.ratio(title, took["one"], took[nodes], "s", at_least=least, runs=options.repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("traffic", "speed"))
    parser.add_argument("--models", nargs="+", default=("linear", "fm"))
    parser.add_argument("--nodes", nargs="+", type=int, default=(2, 4))
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    report, log = Report(f"combining-{options.part}"), PairLog()
    with tempfile.TemporaryDirectory() as scratch:
        data, test, out = (Path(scratch, name) for name in ("train.svm", "test.svm", "run"))
        log.write(data, options.rows)
        log.write(test, TEST_ROWS, held_out=True)
        for model in options.models:
            if options.part == "traffic":
                traffic(report, options, out, model, data, "--test", test)
            else:
                speed_up(report, options, out, model, data)
    report.finish()


if __name__ == "__main__":
    main()
