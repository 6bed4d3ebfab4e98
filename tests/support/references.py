"""What single-machine tools reach on the real data sets, for the tests and the benchmarks."""

import numpy as np
from commands import real, run_commands, train
from planted import metrics_of, summary_of

# Test log loss and AUC of Vowpal Wabbit 9.11.9 with its defaults, five passes and no bias.
VOWPAL_WABBIT = {
    "a9a": (0.3246, 0.9018),
    "agaricus": (0.0197, 1.0),
    "reuters-acq": (0.1150, 0.9913),
    "sms": (0.1218, 0.9603),
}
# A little above scikit-surprise 1.1.5's tuned SVD.
HIGHEST_RMSE = {"ml-latest-small": 0.865, "movietweetings": 1.60}
# The mean over three seeds each of lda 3.0.2 and tomotopy 0.14.0, with K = 20 and 200 sweeps.
LIKELIHOODS = {"reuters.ldac": -7.9209, "docword.kos.txt.gz": -8.0814}


def mean_likelihood(corpus, folder, consistency, **where):
    """Return mpips's counterpart of ``LIKELIHOODS``."""
    command = ["train", "lda", corpus, "--consistency", consistency, "--likelihood-every", 200]
    runs = {seed: folder / f"{corpus.name}-{seed}" for seed in (1, 2, 3)}
    commands = [[*command, "--seed", seed, "--out", run] for seed, run in runs.items()]
    run_commands(commands, timeout=600, **where)
    return np.mean([summary_of(run)["log_likelihood_per_token"] for run in runs.values()])


# How the sets with named columns are read.
COLUMNS = {"adult": ["--label", "income"], "clinc": ["--label", "intent", "--text", "text"]}
CLASSIFICATION_SETS = [*VOWPAL_WABBIT, *COLUMNS]
# Near scikit-learn's boosted trees on adult (0.278, 0.927); above its TF-IDF SVM on clinc (0.913).
HIGHEST = {"adult": {"logloss": 0.290}}
LOWEST = {"adult": {"auc": 0.920}, "clinc": {"accuracy": 0.915}}
MOST_LOST_BY_DEFAULT = 0.005
"""By how much a default run's test log loss may exceed that of the best of 1 to 10 epochs."""

CLICK_COLUMNS = {name: COLUMNS.get(name, []) for name in CLASSIFICATION_SETS}
CLICK_COLUMNS |= {name: ["--label", "label"] for name in ("amazon-access", "lastfm-tag")}
# On lastfm-tag a plain DeepFM has AUC 0.988 and log loss 0.137, and LightGBM 0.986 and 0.133.
DEEP_LOWEST = {
    "lastfm-tag": {"auc": 0.988},
    "amazon-access": {"auc": 0.862},
    "adult": {"auc": 0.926},
}
DEEP_HIGHEST = {"lastfm-tag": {"logloss": 0.130}}
MOST_ABOVE_LINEAR = 0.005


def default_and_best(data, names, model, folder, **where):
    """Return for each set a default run's test scores, and the lowest log loss of ten epochs."""
    runs = {"default": [], "ten": ["--epochs", 10]}
    commands = [
        train(real(data, name), folder / name / run, *COLUMNS.get(name, []), *flags, model=model)
        for name in names
        for run, flags in runs.items()
    ]
    run_commands(commands, timeout=1800, **where)
    return {
        name: (
            summary_of(folder / name / "default")["test"],
            min(epoch["test"]["logloss"] for epoch in metrics_of(folder / name / "ten")),
        )
        for name in names
    }


# The `implicit` library reaches 0.2375 on lastfm by default, and 0.2709 when tuned.
LOWEST_RECALL = 0.265
# ComplEx reaches 0.829 on UMLS in PyTorch-BigGraph, and 0.348 on FB15k-237 in a tuned LibKGE.
LOWEST_MRR = {"umls": 0.90, "fb15k-237": 0.33}


def graph_files(data, name):
    """Return the arguments that name a real graph's training, validation and test files."""
    training, test = real(data, name)
    return [training, "--valid", next(data.glob(f"*/{name}.valid.*")), "--test", test]
