"""A model of your own: a linear support vector machine that checkpoints and resumes.

mpiexec -n 4 python jobs/custom_model.py train.svm run1
"""

import sys

import numpy as np

import mpips


def train(ps: mpips.Worker) -> None:
    weights = ps.table("weights", optimizer=mpips.optim.Adagrad(lr=0.1), consistency=mpips.SSP(2))
    examples = ps.dataset("examples", sys.argv[1], batch_size=64)
    for epoch in range(3):
        seen = np.zeros(2)  # rows, and mistakes among them
        for batch in examples.epoch(epoch):
            signs = np.where(batch.labels > 0, 1.0, -1.0)
            row_of = np.repeat(np.arange(len(batch)), np.diff(batch.offsets))
            terms = weights.pull(batch.keys)[:, 0] * batch.values
            margins = signs * np.bincount(row_of, terms, minlength=len(batch))
            slopes = -signs * (margins < 1)  # of the hinge loss
            weights.push(batch.keys, slopes[row_of] * batch.values)
            seen += len(batch), np.count_nonzero(margins <= 0)
            ps.clock()
        rows, mistakes = ps.allreduce(seen)
        if ps.rank == 0 and rows:  # an epoch that an earlier launch finished has none
            print(f"epoch {epoch + 1}: {mistakes / rows:.2%} wrong")


mpips.run(train, checkpoint_dir=sys.argv[2])
