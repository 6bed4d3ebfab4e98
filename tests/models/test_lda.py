"""``mpips train lda``: its quality, the exactness of its counts, and its use."""

import math

import numpy as np
import pytest
from commands import run_commands
from launcher import run_mpips
from planted import summary_of
from references import LIKELIHOODS, mean_likelihood

import mpips

LIKELIHOOD = "log_likelihood_per_token"
THEMES, WORDS_A_THEME, DOCUMENTS, LENGTH = 3, 20, 120, 50


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "workers"), [*((name, 1) for name in LIKELIHOODS), ("reuters.ldac", 4)]
)
def test_likelihood_matches_sequential_samplers(data, tmp_path, name, workers):
    """benchmarks/quality.py does this for both corpora and each staleness up to 3."""
    where = {"ranks": workers, "nodes": min(workers, 2)}
    found = mean_likelihood(data / "lda" / name, tmp_path, "ssp:1", **where)
    assert found == pytest.approx(LIKELIHOODS[name], abs=0.05)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """A folder with the same documents in each format; document d has the words of theme d % 3."""
    folder, random = tmp_path_factory.mktemp("lda"), np.random.default_rng(0)
    themes = np.arange(DOCUMENTS)[:, None] % THEMES
    tokens = random.integers(WORDS_A_THEME, size=(DOCUMENTS, LENGTH)) + WORDS_A_THEME * themes
    names = [f"{theme}{word}" for theme in "abc" for word in range(WORDS_A_THEME)]
    bags = [list(zip(*np.unique(row, return_counts=True), strict=True)) for row in tokens]
    entries = [f"{d + 1} {w + 1} {n}" for d, bag in enumerate(bags) for w, n in bag]
    files = {
        "vocab.txt": names,
        "text.txt": [" ".join(names[word] for word in row) for row in tokens],
        "bags.ldac": [" ".join([str(len(bag)), *(f"{w}:{n}" for w, n in bag)]) for bag in bags],
        "docword.txt": [*map(str, [DOCUMENTS, len(names), len(entries)]), *entries],
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    return folder


def check_counts(run):
    """The tables must hold exactly what the workers' assignments add up to."""
    saved = mpips.load(run)
    counts = np.concatenate([rows for _, rows in saved["word_topic"].scan()])
    topics = np.concatenate([state["app"]["topics"] for state in saved.states])
    assert counts.min() >= 0 and counts.sum() == DOCUMENTS * LENGTH
    np.testing.assert_array_equal(counts.sum(axis=0), np.bincount(topics, minlength=len(counts.T)))
    np.testing.assert_array_equal(saved["topic_totals"].pull([0])[0], counts.sum(axis=0))
    by_document = (topics.reshape(DOCUMENTS, LENGTH, 1) == np.arange(len(counts.T))).sum(axis=1)
    log_gamma, total = np.vectorize(math.lgamma), 0
    for table, prior in (counts.T, 0.01), (by_document, 0.1):
        mass = table.shape[1] * prior
        total += (log_gamma(table + prior) - math.lgamma(prior)).sum()
        total += (math.lgamma(mass) - log_gamma(table.sum(axis=1) + mass)).sum()
    assert summary_of(run)[LIKELIHOOD] == pytest.approx(total / DOCUMENTS / LENGTH)


def test_every_format_and_model_keeps_exact_counts_and_finds_the_themes(corpus, tmp_path, nodes):
    vocabulary = ["--vocab", corpus / "vocab.txt"]
    cases = {
        "asp": [corpus / "text.txt"],
        "ssp:2": [corpus / "bags.ldac", *vocabulary],
        "bsp": [corpus / "docword.txt", *vocabulary],
        "bsp:1": [corpus / "text.txt", "--servers", 1, "--filter", "keys", "--filter", "compress"],
    }
    # With no topics to spare, the timing would decide whether two themes share one.
    common = ["--topics", 3 * THEMES, "--epochs", 30]
    commands = [
        ["train", "lda", *flags, *common, "--consistency", model, "--out", tmp_path / model]
        for model, flags in cases.items()
    ]
    run_commands(commands, ranks=4, nodes=nodes)
    for model in cases:
        check_counts(tmp_path / model)
        topics = summary_of(tmp_path / model)["top_words"]
        assert {"".join({word[0] for word in words}) for words in topics} >= {"a", "b", "c"}


def test_assignments_move_with_their_documents_and_predict_follows_them(corpus, tmp_path):
    command = ["train", "lda", corpus / "text.txt", "--topics", THEMES, "--out", tmp_path]
    command += ["--consistency", "bsp"]  # or the timing decides whether two themes share a topic
    run_mpips(*command, "--epochs", 30, ranks=3)
    before = summary_of(tmp_path)[LIKELIHOOD]
    run_mpips(*command, "--epochs", 31, ranks=2)
    check_counts(tmp_path)
    assert summary_of(tmp_path)[LIKELIHOOD] == pytest.approx(before, abs=0.02)

    (tmp_path / "new.txt").write_text("a1 a2 a3 a4 a5 unheard\nc1 c2 c3 c4 c5\nunheard\n")
    lines = run_mpips("predict", tmp_path, tmp_path / "new.txt").stdout.splitlines()
    first, second, unknown = np.loadtxt(lines)
    themes = [words[0][0] for words in summary_of(tmp_path)["top_words"]]
    assert first[themes.index("a")] > 0.9 and second[themes.index("c")] > 0.9
    np.testing.assert_allclose(unknown, 1 / THEMES, atol=1e-5)


def test_more_workers_than_documents(tmp_path):
    (tmp_path / "two.txt").write_text("one two two\nthree\n")
    run_mpips("train", "lda", tmp_path / "two.txt", "--epochs", 3, "--out", tmp_path / "r", ranks=4)
    assert summary_of(tmp_path / "r")["rows_seen"] == 2 * 3
    assert summary_of(tmp_path / "r")["tokens"] == 4
    again = mpips.train("lda", tmp_path / "two.txt", epochs=3, out=tmp_path / "r")
    assert {"one", "two", "three"} == set().union(*again.summary["top_words"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--consistency", "softsync:2"], "use ssp:S or bsp"), (["--topics", 10**6], "32768")],
)
def test_what_does_not_suit_it_is_refused(corpus, tmp_path, flags, message):
    done = run_mpips("train", "lda", corpus / "text.txt", *flags, "--out", tmp_path, status=2)
    assert message in done.stderr
