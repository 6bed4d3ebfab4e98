"""Word vectors by skip-gram with negative sampling, from text with a sentence on each line.

mpiexec -n 4 python jobs/word2vec.py corpus.txt --out words
mpips similar words king --table words
"""

import argparse

import numpy as np

import mpips
from mpips.training import number_keys, pair_loss

RARE = 1e-3  # words with a larger share of the text are thinned out
STEP_WORDS, STEP_NOISE = 2048, 1024  # words in a step, and others that its negatives come from
SHARED = 4  # a word's neighbours share their negatives, of which it draws this times --negatives


def neighbours(places: np.ndarray, lines: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a row for each word with its neighbours' places, or -1. Near ones come most often."""
    found = np.full((2, flags.window, len(places)), -1, np.int32)
    reach = random.integers(1, flags.window + 1, len(places))
    for gap in range(1, flags.window + 1):
        together = lines[gap:] == lines[:-gap]
        found[0, gap - 1, gap:] = np.where(together & (reach[gap:] >= gap), places[:-gap], -1)
        found[1, gap - 1, :-gap] = np.where(together & (reach[:-gap] >= gap), places[gap:], -1)
    return found.reshape(-1, len(places)).T


def step(ps: mpips.Worker, tables: list, words, lines, noise, random) -> tuple[int, float]:
    """Tell each word's neighbours from words of the ``noise``. Return the pairs and their loss."""
    keys, places = number_keys(np.concatenate([words, noise]))
    asked, drawn = np.split(places, [len(words)])
    with ps.grouped():
        exchanges = tables[0].exchange(keys[: asked.max() + 1]), tables[1].exchange(keys)
    true = neighbours(asked, lines, random)
    false = random.choice(drawn, (len(words), SHARED * flags.negatives))
    rows = [exchange.wait() for exchange in exchanges]
    loss, *gradients = pair_loss(*rows, asked, true, false, flags.negatives)
    with ps.grouped():
        for exchange, gradient in zip(exchanges, gradients, strict=True):
            exchange.push(gradient)
    return np.count_nonzero(true >= 0), loss


def train(ps: mpips.Worker) -> None:
    # With so large an eps, rare words learn as by plain SGD, and only common ones are slowed.
    options = {"optimizer": mpips.optim.RowAdagrad(flags.lr, eps=10), "combine": True}
    options["init"] = mpips.initializers.Normal(1 / flags.dim)
    tables = [ps.table(name, flags.dim, **options) for name in ("words", "contexts")]
    counts = ps.table("counts", dtype="int64")
    text = ps.dataset("lines", flags.text, format="prose", batch_size=2048)
    for batch in text.epoch(0):
        counts.push(batch.keys, np.ones(len(batch.keys), np.int64))
        ps.clock()
    total = ps.allreduce(sum(int(found.sum()) for _, found in counts.scan((ps.rank, ps.size))))

    random = np.random.default_rng([ps.seed, ps.rank, ps.step])
    for epoch in range(1, flags.epochs + 1):
        for table in tables:
            table.set_lr(flags.lr * (1 - (epoch - 1) / flags.epochs))
        seen = np.zeros(2)  # pairs, and their loss
        for batch in text.epoch(epoch):
            lines, words, _ = batch.entries()
            found = counts.pull(words)[:, 0]
            chances = (found >= flags.min_count) * found**-0.25
            kept = (chances > 0) & (random.random(len(words)) ** 2 * found < RARE * total)
            if kept.any():
                # Negatives are the batch's own words, by their frequency to the power of 3/4.
                steps = -(-kept.sum() // STEP_WORDS)
                noise = random.choice(words, (steps, STEP_NOISE), p=chances / chances.sum())
                parts = [np.array_split(each[kept], steps) for each in (words, lines)]
                for part in zip(*parts, noise, strict=True):
                    seen += step(ps, tables, *part, random)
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
parser.add_argument("--lr", type=float, default=0.5)
flags = parser.parse_args()
mpips.run(train, checkpoint_dir=flags.out)
