"""Generated problems for the tests and benchmarks of the solvers, written as LIBSVM files."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def write_rows(path, labels, indices, values=None):
    """Write rows that all have as many entries; with no ``values``, each entry is 1."""

    def text(array):
        return pc.cast(pa.array(np.ascontiguousarray(array)), pa.string())

    entries = [
        pc.binary_join_element_wise(text(index), "1" if values is None else text(values[:, j]), ":")
        for j, index in enumerate(indices.T)
    ]
    lines = pc.binary_join_element_wise(text(labels), *entries, " ")
    path.write_text("\n".join(lines.to_pylist()) + "\n")


def click_log(path, rows, fields=39, largest=300_000, seed=0):
    """One-hot fields of 10 to ``largest`` Zipf-distributed values, and a sparse planted model."""
    random = np.random.default_rng(seed)
    sizes = np.geomspace(10, largest, fields).astype(int)
    ranks = (sizes ** random.random((rows, fields))).astype(int) - 1
    firsts = 1 + np.cumsum(sizes) - sizes
    indices = np.column_stack(
        [firsts[j] + random.permutation(sizes[j])[ranks[:, j]] for j in range(fields)]
    )
    planted = random.normal(size=sizes.sum() + 1) * (random.random(sizes.sum() + 1) < 0.1)
    chances = 1 / (1 + np.exp(1 - planted[indices].sum(axis=1)))
    labels = np.where(random.random(rows) < chances, 1, -1)
    write_rows(path, labels, indices)
    return labels, indices


def correlated_lasso(path, rows=10_000, fields=100, width=10, copies=9, correlation=0.99, seed=0):
    """Sparse unit columns, of which a third matter. A row has one column of each field.

    Each column of the first field has ``copies`` more that are correlated with it. With one
    field, all columns are correlated. Returns the targets, and each row's indices and values.
    """
    random = np.random.default_rng(seed)
    picks = random.integers(width, size=(rows, fields))
    picks = np.hstack([picks, picks[:, :1].repeat(copies, axis=1)])
    values = random.normal(size=picks.shape)
    values[:, fields:] *= np.sqrt(1 - correlation**2)
    values[:, fields:] += correlation * values[:, :1]
    values = (values * np.sqrt(width / rows)).astype(np.float32)
    features = (fields + copies) * width
    indices = 1 + random.permutation(features)[picks + width * np.arange(fields + copies)]
    planted = 30 * random.normal(size=features + 1) * (random.random(features + 1) < 1 / 3)
    targets = ((planted[indices] * values).sum(axis=1) + random.normal(size=rows)).astype("f4")
    write_rows(path, targets, indices, values)
    return targets, indices, values
