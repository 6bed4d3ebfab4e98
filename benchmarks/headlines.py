"""The figures that the README leads with: a ratio of speeds, and the scores of both sides."""

from typing import NamedTuple


class Headline(NamedTuple):
    """``speed`` and ``quality`` are patterns that each find one figure of ``benchmark``.

    The details of the second hold our ``score`` and then the peer's. Without a pattern for it,
    ``score`` is the whole statement.
    """

    work: str
    peer: str
    benchmark: str
    speed: str
    score: str
    quality: str = ""


# fmt: off
HEADLINES = [
    Headline("a pass over a click log", "Vowpal Wabbit", "ftrl",
             "mixed log, 1 epoch: against [^,]*$", "log loss", "mixed log, 1 epoch: test"),
    Headline("the same, with 3.7 million keys", "Vowpal Wabbit", "ftrl",
             "wide log, 1 epoch: against [^,]*$", "log loss", "wide log, 1 epoch: test"),
    Headline("a pass over a Parquet table", "Vowpal Wabbit", "named_columns",
             "Parquet, 1 epoch: against", "log loss", "Parquet, 1 epoch: test"),
    Headline("100 classes from text", "fastText", "text",
             "defaults: against", "accuracy", "defaults: accuracy"),
    Headline("L1 logistic regression", "LIBLINEAR", "darlin",
             "optimum: against", "both within 0.1% of the optimum"),
    Headline("matrix factorization", "LIBMF", "mf",
             "dense ratings: against", "RMSE", "dense ratings: test"),
    Headline("implicit feedback", "`implicit`", "recommend",
             "Training.*against", "recall@20", "as timed"),
    Headline("graph embeddings of FB15k-237", "plain PyTorch", "graph",
             "fb15k-237.*against", "MRR", "fb15k-237: MRR"),
    Headline("word vectors of GCIDE", "gensim", "word2vec",
             "against", "analogies", "analogies above"),
    Headline("100 topics of KOS", "tomotopy", "lda",
             "100 topics: against", "log likelihood", "100 topics: likelihood"),
]
# fmt: on
