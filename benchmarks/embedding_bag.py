"""EmbeddingBag's lookup and update, against FBGEMM's fused CPU kernel, which hashes nothing.

python benchmarks/embedding_bag.py [BAGS_A_BATCH...]

Both have a million rows, row-wise Adagrad and one thread, and see the same Zipf ids. FBGEMM runs in
this process, so it must be installed beside mpips: pip install --no-deps fbgemm-gpu-cpu==1.8.0
"""

import itertools
import sys

import harness
import numpy as np
import torch

import mpips
from mpips.torch import EmbeddingBag

ROWS, RATE, BATCHES = 1_000_000, 0.01, 40
SHAPES = list(itertools.product([16, 64], [1, 20]))  # dim, and ids a bag


def zipf_batches(ids_a_batch):
    """Return batches in which the k-th commonest id, a random one, has a share of 1 / k."""
    random = np.random.default_rng(0)
    shares = 1 / np.arange(1, ROWS + 1)
    ids = random.choice(random.permutation(ROWS), (BATCHES, ids_a_batch), p=shares / shares.sum())
    return list(torch.from_numpy(ids))


def fbgemm_bag(dim):
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as ops
    from fbgemm_gpu.split_embedding_configs import EmbOptimType

    return ops.SplitTableBatchedEmbeddingBagsCodegen(
        [(ROWS, dim, ops.EmbeddingLocation.HOST, ops.ComputeDevice.CPU)],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=RATE,
    )


def race(ps, dim, length, bags):
    table = ps.table("rows", dim, optimizer=mpips.optim.RowAdagrad(RATE))
    table.put(np.arange(ROWS), np.zeros((ROWS, dim), np.float32))
    batches, offsets = zipf_batches(bags * length), torch.arange(bags + 1) * length
    gradient = torch.randn(bags, dim)

    def steps(bag, end_step):
        def run():
            for ids in batches:
                bag(ids, offsets).backward(gradient)
                end_step()

        run()
        return harness.timed(run)

    ours = steps(EmbeddingBag(table, include_last_offset=True), ps.clock)
    seconds = harness.interleave({"mpips": ours, "fbgemm": steps(fbgemm_bag(dim), lambda: None)})
    return seconds["fbgemm"] / BATCHES * 1e3, seconds["mpips"] / BATCHES * 1e3


def main(sizes):
    torch.set_num_threads(1)
    report = harness.Report("embedding_bag")
    for bags, (dim, length) in itertools.product(sizes, SHAPES):
        times = mpips.run(lambda ps, shape=(dim, length, bags): race(ps, *shape))
        label = f"{bags} bags of {length}, dim {dim}: speed against FBGEMM"
        report.ratio(label, *times, "ms", at_least=1)
    report.finish()


if __name__ == "__main__":
    main(list(map(int, sys.argv[1:])) or [4096])
