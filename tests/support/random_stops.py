"""Signals a built-in model's run at random moments, and checks each save and each resume."""

import gzip
import json
import os
import re
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from launcher import Job, run
from pyarrow import csv, parquet

import mpips

ROWS = 20_000
TABLE = ["--label", "click", "--text", "query"]
# The words after `mpips train`, with the input's name second.
RUNS = {
    "linear from CSV": ["linear", "table.csv", *TABLE],
    "linear from LIBSVM": ["linear", "rows.svm.gz"],
    "linear from Criteo": ["linear", "criteo.txt", "--format", "criteo"],
    "fm from Parquet": ["fm", "table.parquet", *TABLE],
    "deep": ["deep", "table.parquet", *TABLE, "--dim", 8, "--layers", 16],
    "darlin": ["linear", "rows.svm.gz", "--solver", "darlin", "--l1", 0.1, "--tol", 0],
    "mf": ["mf", "ratings.csv"],
    "implicit mf": ["mf", "pairs.csv", "--implicit", "--rank", 8],
    "graph": ["graph", "edges.tsv", "--dim", 8],
    "lda from bags": ["lda", "bags.ldac", "--topics", 8],
    "lda from text": ["lda", "lines.txt", "--topics", 8],
}


def write_inputs(folder):
    """Write every input in ``RUNS``, and a short one of each kind to score."""
    for prefix, rows in ("", ROWS), ("test-", 2000):
        draw = np.random.default_rng(rows)
        # Distinct pairs, since some models count a repeated one once.
        a, b = np.divmod(draw.choice(300 * 300, rows, replace=False), 300)
        pairs = list(zip(a.tolist(), b.tolist(), strict=True))
        click = (a % 2) ^ (draw.random(rows) < 0.2)
        words = [f"w{a % 40} v{b} w{b % 40}" for a, b in pairs]
        table = pa.table({"user": [f"u{n}" for n in a], "price": b / 7, "query": words})
        table = table.append_column("click", pa.array(click))
        csv.write_csv(table, folder / f"{prefix}table.csv")
        parquet.write_table(table, folder / f"{prefix}table.parquet")
        texts = {
            "rows.svm.gz": (f"{(a + b // 250) % 2} {a}:1 {300 + b}:1" for a, b in pairs),
            "criteo.txt": (f"{a % 2}" + f"\t{a}" * 13 + f"\t{b:08x}" * 26 for a, b in pairs),
            "ratings.csv": (f"{a},{b},{1 + (a + b) % 5}" for a, b in pairs),
            "pairs.csv": (f"{a},{b}" for a, b in pairs),
            "edges.tsv": (f"n{a}\tr{a % 3}\tm{b}" for a, b in pairs),
            "bags.ldac": (f"2 {a}:1 {300 + b}:2" for a, b in pairs),
            "lines.txt": words,
        }
        for name, lines in texts.items():
            text = "".join(f"{line}\n" for line in lines).encode()
            (folder / f"{prefix}{name}").write_bytes(gzip.compress(text) if "gz" in name else text)


def command_of(name, folder, out):
    kind, data, *options = RUNS[name]
    inputs = [folder / data, "--test", folder / f"test-{data}"]
    # Saves so frequent that many signals fall within one.
    saving = ["--out", out, "--checkpoint-every", 0.1, "--server-memory", "128M", "--quiet"]
    return [sys.executable, "-m", "mpips", "train", kind, *inputs, *options, *saving]


def catches_signals(pid):
    caught = re.search(r"SigCgt:\s*(\w+)", Path(f"/proc/{pid}/status").read_text())[1]
    return int(caught, 16) >> (signal.SIGTERM - 1) & 1


def stop_once(command, out, draw, ranks, nodes):
    """Signal one or all ranks, at any time after Python has reached the command's first line."""
    saved_before = set(out.glob("step-*"))
    with Job([*command, "--epochs", 10**6], ranks=ranks, nodes=nodes) as job:
        job.wait_until(lambda: len(job.rank_pids()) == ranks)
        pids = list(job.rank_pids().values())
        job.wait_until(lambda: all(map(catches_signals, pids)))
        if draw.random() < 0.6:  # past start-up and set-up, however slow the machine
            job.wait_until(lambda: set(out.glob("step-*")) - saved_before)
        time.sleep(draw.uniform(0, 0.6))
        number = draw.choice([signal.SIGTERM, signal.SIGUSR1])
        for pid in draw.choice([pids, [draw.choice(pids)]]):
            os.kill(pid, number)
        done = job.wait(timeout=60, status=75)
    assert "Traceback" not in done.stderr and "no checkpoint was taken" not in done.stderr
    assert (out / "resume").read_text().strip() == number.name
    assert mpips.load(out).path not in saved_before


def finish_and_count(command, out, rows_an_epoch):
    """Run two more epochs, and return how many in all have another count of rows."""
    metrics = out / "metrics.jsonl"
    epochs = (len(metrics.read_text().splitlines()) if metrics.exists() else 0) + 2
    run([*command, "--epochs", epochs])
    records = list(map(json.loads, metrics.read_text().splitlines()))
    assert [record["epoch"] for record in records] == list(range(1, epochs + 1))
    return int((np.diff([0, *(record["rows_seen"] for record in records)]) != rows_an_epoch).sum())


def stop_repeatedly(name, folder, stops, draw, node_counts=(1, 2)):
    """Return the epochs in which a row was skipped or repeated; raise if a stop did not save."""
    out = folder / f"run-{name}-{draw.getrandbits(32)}"
    command = command_of(name, folder, out)
    for _ in range(stops):
        stop_once(command, out, draw, ranks=draw.choice([2, 2, 3]), nodes=draw.choice(node_counts))
    return finish_and_count(command, out, ROWS)
