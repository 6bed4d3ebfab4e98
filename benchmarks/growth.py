"""Time for each key, row and token at ten times the size, and a streaming worker's memory."""

import argparse
import gzip
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from harness import Report, emit, interleave, kos, megabytes, on_ranks
from planted_clicks import ClickLog
from training import train

import mpips

BATCH = 10_000
KEYS, ROWS = 10_000_000, 400_000


def use_keys(ps: mpips.Worker) -> None:
    """Fill a table of each size; then interleave calls on random keys of both."""
    random, ones = np.random.default_rng(0), np.ones(BATCH, np.float32)
    seconds, takes = {}, {}

    def per_key(call, count: int) -> float:
        batches, start = random.integers(count, size=(200, BATCH)), time.perf_counter()
        for keys in batches:
            call(keys)
        return (time.perf_counter() - start) / batches.size

    for size, count in ("small", KEYS), ("large", 10 * KEYS):
        table, start = ps.table(size), time.perf_counter()
        for first in range(0, count, BATCH):
            table.push(np.arange(first, first + BATCH), ones)
        seconds[f"insert {size}"] = (time.perf_counter() - start) / count
        takes[f"pull {size}"] = partial(per_key, table.pull, count)
        takes[f"push {size}"] = partial(per_key, partial(table.push, values=ones), count)
    emit(seconds | interleave(takes))


def stream(path: str, cache: bool, ps: mpips.Worker) -> None:
    rows = ps.dataset("rows", path, cache=cache)
    for epoch in range(2):
        for _ in rows.epoch(epoch):
            ps.clock()
    emit(megabytes("VmHWM"))


def write_copies(path: Path, copies: int) -> Path:
    """Write KOS so many times over, as further documents."""
    documents, words, _, *lines = gzip.decompress(kos().read_bytes()).decode().splitlines()
    entries = np.tile(np.loadtxt(lines, np.int64), (copies, 1))
    entries[:, 0] += int(documents) * np.arange(copies).repeat(len(lines))
    header = f"{int(documents) * copies}\n{words}\n{len(entries)}"
    np.savetxt(path, entries, "%d", header=header, comments="")
    return path


def main() -> None:
    report = Report("growth")

    def compare(label: str, seconds: dict[str, float], prefix: str = "") -> None:
        large, small = (1e9 * seconds[prefix + size] for size in ("large", "small"))
        report.ratio(label, large, small, "ns", at_most=1.5)

    # A process fills its tables once, so a median of inserts takes several processes.
    seconds = interleave({"keys": partial(on_ranks, __file__, "--keys")})["keys"]
    for operation in "insert", "pull", "push":
        compare(f"{operation} a key: 100 to 10 million keys", seconds, f"{operation} ")
    with tempfile.TemporaryDirectory() as scratch:
        out, sizes = Path(scratch, "run"), {"small": 1, "large": 10}
        logs = {size: Path(scratch, f"{size}.svm") for size in sizes}
        corpora = {size: Path(scratch, f"docword.{size}.txt") for size in sizes}
        for size, times in sizes.items():
            ClickLog(fields=39).write(logs[size], times * ROWS)
            write_copies(corpora[size], times)

        def per_row(size: str) -> float:
            run = train(out, "linear", logs[size], "--epochs", 1)
            return run["seconds"] / run["rows_seen"]

        def per_token(size: str) -> float:
            run = train(out, "lda", corpora[size], "--topics", 100, "--epochs", 20)
            sweeps = run["metrics"][-1]["seconds"] - run["metrics"][9]["seconds"]
            return sweeps / 10 / run["tokens"]

        for label, take in [
            ("train on a row: 4 to 0.4 million rows", per_row),
            ("sample a token: 4.7 to 0.47 million tokens", per_token),
        ]:
            compare(label, interleave({size: partial(take, size) for size in sizes}))
        for setting, flags in ("by default", ["--cache"]), ("with cache=False", []):
            small, large = (on_ranks(__file__, "--stream", logs[size], *flags) for size in sizes)
            label = f"a streaming worker's memory, {setting}: 4 to 0.4 million rows"
            report.ratio(label, large, small, "MB", at_most=1.1)
    report.finish()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--stream", help=argparse.SUPPRESS)
    parser.add_argument("--cache", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.keys or options.stream:
        mpips.run(use_keys if options.keys else partial(stream, options.stream, options.cache))
    else:
        main()
