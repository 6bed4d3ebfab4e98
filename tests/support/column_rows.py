"""Reading a whole table of features, as one batch or as the names of its keys."""

import numpy as np

from mpips.data import hash_strings, read


def whole(data, columns=None, **options):
    return next(read(data, format=columns, batch_size=1 << 20, **options))


def named(data, columns):
    """Return each row as the names of its keys, with their values."""
    names = {}

    def name_keys(strings, keys):
        strings = strings(np.arange(len(keys))).to_pylist() if callable(strings) else strings
        assert hash_strings(strings).tolist() == keys.tolist()
        names.update(zip(keys.tolist(), strings, strict=True))

    batch = whole(data, columns, name_keys=name_keys)
    rows = (batch[row : row + 1] for row in range(len(batch)))
    return [dict(zip(map(names.get, row.keys.tolist()), row.values, strict=True)) for row in rows]
