"""Small data sets drawn from known models, and what tests need to read a run."""

import json

import numpy as np


def write_libsvm(path, labels, keys, values=None):
    values = np.ones(keys.shape) if values is None else values
    rows = zip(np.asarray(labels, float).tolist(), keys.tolist(), values.tolist(), strict=True)
    lines = (
        " ".join([f"{label:.9g}", *(f"{key}:{value:.7g}" for key, value in zip(*row, strict=True))])
        for label, *row in rows
    )
    path.write_text("\n".join(lines) + "\n")
    return path


def split(folder, labels, keys, values, test_rows):
    """Write train.svm and test.svm; the latter has the first ``test_rows`` rows."""
    parts = {"train.svm": slice(test_rows, None), "test.svm": slice(test_rows)}
    return [
        write_libsvm(folder / name, labels[rows], keys[rows], values[rows])
        for name, rows in parts.items()
    ]


def one_hot(random, rows, fields, values):
    return random.integers(0, values, (rows, fields)) + np.arange(fields) * values


def draw_classes(random, margins):
    return (margins > random.logistic(size=len(margins))).astype(int)


def logloss(labels, margins):
    return np.logaddexp(0, np.where(labels > 0, -margins, margins)).mean()


def summary_of(run):
    return json.loads((run / "summary.json").read_text())


def metrics_of(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
