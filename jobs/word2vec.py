"""Word vectors by skip-gram with negative sampling, from text with a sentence on each line.

mpiexec -n 4 python jobs/word2vec.py corpus.txt --out words
mpips similar words king --table words
"""

import argparse

import numpy as np
import pyarrow as pa
from pyarrow import compute

import mpips

RARE = 1e-3  # words with a larger share of the text are thinned out
STEP_PAIRS, SHARED_NEGATIVES, POOL_KEYS = 512, 64, 1 << 14


def words_of(ps: mpips.Worker, lines: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the key and the line of each word. The checkpoint keeps the keys' names."""
    text = compute.utf8_lower(pa.array(lines, pa.large_string()))
    split = compute.split_pattern_regex(text, r"[^\p{L}\p{M}\p{N}]+")
    is_word = compute.not_equal(split.flatten(), "")
    line_of = compute.list_parent_indices(split).filter(is_word).to_numpy()
    return ps.name_keys(split.flatten().filter(is_word)), line_of


def pairs_of(keys: np.ndarray, line_of: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a row for each word and each of its neighbours, shuffled. Near ones count most."""
    reach, pairs = random.integers(1, flags.window + 1, len(keys)), []
    for gap in range(1, flags.window + 1):
        left = np.flatnonzero(line_of[gap:] == line_of[:-gap])
        for word, neighbour in (left, left + gap), (left + gap, left):
            pairs.append(np.column_stack([keys[word], keys[neighbour]])[reach[word] >= gap])
    return random.permutation(np.concatenate(pairs))


def step(ps: mpips.Worker, tables: list, pairs: np.ndarray, negatives: np.ndarray) -> float:
    """Tell each pair from its word's pairs with the shared negatives; return the summed loss."""
    weight = flags.negatives / len(negatives)
    keys = [pairs[:, 0], np.concatenate([pairs[:, 1], negatives])]
    with ps.grouped():
        pulls = [table.pull_async(own) for table, own in zip(tables, keys, strict=True)]
    words, (true, false) = pulls[0].wait(), np.split(pulls[1].wait(), [len(pairs)])
    right, wrong = np.sum(words * true, axis=1, keepdims=True), words @ false.T
    up, down = (np.tanh(right / 2) - 1) / 2, weight * (np.tanh(wrong / 2) + 1) / 2
    with ps.grouped():
        tables[0].push_async(keys[0], up * true + down @ false)
        tables[1].push_async(keys[1], np.concatenate([up * words, down.T @ words]))
    return np.logaddexp(0, -right).sum() + (weight * np.logaddexp(0, wrong)).sum()


def train(ps: mpips.Worker) -> None:
    optimizer, init = mpips.optim.RowAdagrad(flags.lr), mpips.initializers.Normal(1 / flags.dim)
    tables = [
        ps.table(name, flags.dim, optimizer=optimizer, init=init) for name in ("words", "contexts")
    ]
    counts = ps.table("counts", dtype="int64")
    lines = ps.dataset("lines", flags.text, format="lines", batch_size=256)
    for batch in lines.epoch(0):
        keys, _ = words_of(ps, batch)
        counts.push(keys, np.ones(len(keys), np.int64))
        ps.clock()
    total = ps.allreduce(sum(int(found.sum()) for _, found in counts.scan((ps.rank, ps.size))))

    random = np.random.default_rng([ps.seed, ps.rank, ps.step])
    for epoch in range(1, flags.epochs + 1):
        seen = np.zeros(2)  # pairs, and their loss
        for batch in lines.epoch(epoch):
            keys, line_of = words_of(ps, batch)
            found = counts.pull(keys)[:, 0]
            kept = (found >= flags.min_count) & (
                random.random(len(keys)) ** 2 < RARE * total / found
            )
            pairs = pairs_of(keys[kept], line_of[kept], random)
            # Stored keys are drawn evenly, so a pool is drawn once and then weighted by frequency.
            pool = counts.sample(POOL_KEYS, random) if len(pairs) else keys
            chances = counts.pull(pool)[:, 0] ** 0.75
            for start in range(0, len(pairs), STEP_PAIRS):
                negatives = random.choice(pool, SHARED_NEGATIVES, p=chances / chances.sum())
                some = pairs[start : start + STEP_PAIRS]
                seen += len(some), step(ps, tables, some, negatives)
            ps.clock()
        pairs, loss = ps.allreduce(seen)
        if ps.rank == 0 and pairs:  # an epoch that an earlier launch finished has none
            print(f"epoch {epoch}: loss {loss / pairs:.3f}", flush=True)


parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
)
parser.add_argument("text", nargs="+", help="files, folders or globs")
parser.add_argument("--out", required=True, help="checkpoint folder; the same command resumes")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--dim", type=int, default=100)
parser.add_argument("--window", type=int, default=5, help="words on each side")
parser.add_argument("--negatives", type=int, default=5, help="false pairs for each true one")
parser.add_argument("--min-count", type=int, default=5, help="leave out rarer words")
parser.add_argument("--lr", type=float, default=0.1)
flags = parser.parse_args()
mpips.run(train, checkpoint_dir=flags.out)
