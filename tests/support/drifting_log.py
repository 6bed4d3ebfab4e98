"""A click log whose ids come and go from day to day, and whose weights wander."""

import numpy as np

_FIRST_KEY = 10_000_000  # every key has eight digits
_REPLACED_A_DAY = 0.1


def write_days(folder, days, rows, fields=20, most_values=300_000, seed=0):
    """Write a LIBSVM file for each day, and one more with new rows of the last; return them."""
    random = np.random.default_rng(seed)
    sizes = np.geomspace(4, most_values, fields).astype(np.int64)
    starts, spread = sizes.cumsum() - sizes, 1.8 / np.sqrt(fields)
    keys, weights = np.arange(sizes.sum()), random.normal(0, spread, sizes.sum())
    paths = [folder / f"day-{day:02d}.svm" for day in range(days)] + [folder / "test.svm"]
    for day, path in enumerate(paths):
        if 0 < day < days:
            replaced = np.flatnonzero(random.random(len(keys)) < _REPLACED_A_DAY)
            keys[replaced] = keys.max() + 1 + np.arange(len(replaced))
            weights += random.normal(0, spread / 10, len(keys))
            weights[replaced] = random.normal(0, spread, len(replaced))
        # A log-uniform rank follows Zipf's law.
        drawn = starts + (sizes ** random.random((rows, fields))).astype(np.int64) - 1
        margins = weights[drawn].sum(axis=1)
        clicks = margins - margins.mean() - 1.5 > random.logistic(size=rows)
        entries = np.tile(np.frombuffer(b" 00000000:1", np.uint8), (len(keys), 1))
        digits = (_FIRST_KEY + keys[:, None]) // 10 ** np.arange(7, -1, -1) % 10
        entries[:, 1:9] += digits.astype(np.uint8)
        labels = clicks.view(np.uint8) + ord("0")
        ends = np.full_like(labels, ord("\n"))
        path.write_bytes(np.column_stack([labels, entries[drawn].reshape(rows, -1), ends]).data)
    return paths
