"""Mini-batch k-means: python kmeans.py train DATA --clusters 8 --out DIR"""

import numpy as np

from mpips import BSP, training


class KMeans(training.Model):
    options = (training.Option("clusters", training.values.whole(1), "How many to find.", 8),)
    labelled, raw_numbers, criterion = False, True, "squared_distance"

    def setup(self, run):
        run.choose(consistency=BSP())  # a center is its sums over its count, so the two must agree
        run.table("sums", self.settings.clusters, "float64")
        run.array("counts", self.settings.clusters, "float64")

    def start(self, old):
        super().start(old)
        sample, random = self.run.sample(2048), np.random.default_rng(self.settings.seed)
        for cluster in range(0 if old else self.settings.clusters):
            gaps = self.distances(sample)[:, :cluster].min(axis=1, initial=1e300)
            far = (gaps * random.random(len(sample)) ** 2).argmax()  # from the centers so far
            self.step(sample[far : far + 1], [cluster])
            self.run.ps.barrier()

    def distances(self, batch):
        sums, counts = self.tables["sums"], self.tables["counts"].pull().clip(1)
        rows, keys, values = batch.entries()
        squares = np.zeros((len(batch), len(counts)))
        np.add.at(squares, rows, values * (values - 2 * sums.pull(keys) / counts))
        return squares + sum(np.square(block / counts).sum(axis=0) for _, block in sums.scan())

    def step(self, batch, clusters=None):
        distances, (rows, keys, values) = self.distances(batch), batch.entries()
        members = np.eye(self.settings.clusters)[clusters or distances.argmin(axis=1)]
        members *= self.tables["counts"].pull().clip(1).sum() ** 0.8  # so that early steps fade
        self.tables["sums"].push(keys, values * members[rows])
        self.tables["counts"].push(members.sum(axis=0))
        return distances.min(axis=1).sum()

    def score(self, batch):
        return {"squared_distance": self.distances(batch).min(axis=1)}

    def predict(self, batch):
        return self.distances(batch).argmin(axis=1)


if __name__ == "__main__":
    training.main(KMeans)
