"""scikit-surprise's side of mf.py, run by the peers' Python: TRAIN TEST RANK."""

import json
import sys
import time

from surprise import SVD, Dataset, Reader, accuracy

train, test, rank = sys.argv[1:]
# Wide enough to clip nothing.
reader = Reader(line_format="user item rating", sep=",", rating_scale=(-100, 100), skip_lines=1)
start = time.perf_counter()
ratings = Dataset.load_from_file(train, reader)
trainset = ratings.build_full_trainset()
loaded = time.perf_counter()
model = SVD(n_factors=int(rank), random_state=1).fit(trainset)
fitted = time.perf_counter()
predictions = model.test(ratings.construct_testset(ratings.read_ratings(test)))
rmse = accuracy.rmse(predictions, verbose=False)
print(json.dumps({"load": loaded - start, "fit": fitted - loaded, "rmse": rmse}))
