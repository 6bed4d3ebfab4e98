"""Prints the seconds that LightGBM, or an installed mpips, takes to predict one row of a table."""

import json
import sys
import time

import pandas as pd

tool, train, label = sys.argv[1:4]
frame = pd.read_csv(train, skipinitialspace=True)
features = frame.drop(columns=label)
if tool == "lightgbm":
    import lightgbm

    # Its quickest way: one thread, and a row whose categories are numbered already.
    words = [i for i, kind in enumerate(features.dtypes) if kind.kind not in "if"]
    for place in words:
        features.isetitem(place, features.iloc[:, place].factorize()[0])
    matrix = features.to_numpy(float)
    data = lightgbm.Dataset(matrix, frame[label].factorize()[0], categorical_feature=words)
    model = lightgbm.train({"objective": "binary", "num_threads": 1, "verbose": -1}, data)
    rows, options = [matrix[i : i + 1] for i in range(5000)], {"num_threads": 1}
else:
    import mpips

    model = mpips.train(tool, frame, label=label, epochs=1, quiet=True)
    rows, options = [features[i : i + 1] for i in range(300)], {}
model.predict(rows[0], **options)
start = time.perf_counter()
for row in rows:
    model.predict(row, **options)
print(json.dumps((time.perf_counter() - start) / len(rows)))
