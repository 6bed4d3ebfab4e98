"""The LDA sampler against the posterior written out in NumPy."""

import itertools
import math

import numpy as np
import pytest

from mpips._kernels.models import gibbs

log_gamma = np.vectorize(math.lgamma)


def counted(rows, topics, shape):
    counts = np.zeros(shape, np.int32)
    np.add.at(counts, (rows, topics), 1)
    return counts


def log_dirichlet(counts, prior):
    mass = counts.shape[1] * prior
    rises = (log_gamma(counts + prior) - math.lgamma(prior)).sum()
    return rises + (math.lgamma(mass) - log_gamma(counts.sum(axis=1) + mass)).sum()


class Chain:
    """Tokens are sorted by word, as the sampler takes them."""

    def __init__(self, words, documents, topics, alpha, beta):
        self.words, self.documents = np.array(words), np.array(documents, np.uint32)
        self.by_document = np.argsort(self.documents, kind="stable")
        vocabulary, count = self.words.max() + 1, int(self.documents.max()) + 1
        self.starts = np.searchsorted(self.words, np.arange(vocabulary + 1))
        first = np.random.default_rng(0).integers(topics, size=len(words), dtype=np.uint16)
        self.sampler = gibbs.Sampler(self.documents, count, first, topics, alpha, beta, vocabulary)
        self.counts = self.sampler.count(self.starts)
        self.totals = self.counts.sum(axis=0, dtype=np.int64)

    def sweep(self, seed):
        changes = self.counts.copy()
        self.sampler.sample(self.starts, changes, self.totals, seed)
        self.counts += changes

    def topics(self):
        topics = np.empty(len(self.words), int)
        topics[self.by_document] = self.sampler.assignments()
        return topics


@pytest.mark.parametrize("topics", [3, 11])
def test_the_chain_visits_states_as_often_as_the_posterior_says(topics):
    words, documents, alpha, beta = [0, 0, 1, 1], [0, 1, 0, 0], 0.3, 0.2

    def pattern(state):  # topics are exchangeable, so only who shares one matters
        return tuple(map(list(state).index, state))

    expected = {}
    for state in itertools.product(range(topics), repeat=4):
        if (shape := pattern(state)) not in expected:
            joint = log_dirichlet(counted(documents, state, (2, topics)), alpha)
            joint += log_dirichlet(counted(words, state, (2, topics)).T, beta)
            expected[shape] = math.exp(joint) * math.perm(topics, len(set(state)))
    chain, seen = Chain(words, documents, topics, alpha, beta), dict.fromkeys(expected, 0)
    for seed in np.random.default_rng(1).integers(2**63, size=30_000).tolist():
        chain.sweep(seed)
        seen[pattern(chain.topics())] += 1 / 30_000
    total = sum(expected.values())
    assert seen == pytest.approx({s: p / total for s, p in expected.items()}, abs=0.012)


@pytest.mark.parametrize("topics", [1, 7, 64, 1000])
def test_counts_and_likelihood_follow_the_assignments(topics):
    random = np.random.default_rng(topics)
    words = np.sort(np.append(np.arange(50), random.zipf(1.5, 3000) % 50))
    documents = random.zipf(1.3, len(words)) % 30
    chain = Chain(words, documents, topics, 0.1, 0.01)
    for seed in range(5):
        chain.sweep(seed)
    np.testing.assert_array_equal(chain.counts, counted(words, chain.topics(), (50, topics)))
    np.testing.assert_array_equal(chain.totals, chain.counts.sum(axis=0))
    by_document = counted(documents, chain.topics(), (30, topics))
    assert chain.sampler.log_prior() == pytest.approx(log_dirichlet(by_document, 0.1), abs=1e-6)
    rises = (log_gamma(chain.counts + 0.01) - math.lgamma(0.01)).sum()
    assert gibbs.sum_log_rises(chain.counts.ravel(), 0.01) == pytest.approx(rises)


def test_counts_past_the_integers_of_a_float_stay_exact():
    chain = Chain([0] * 40 + [1] * 40, np.arange(80) % 5, 4, 0.1, 0.01)
    elsewhere = 2**24 + np.arange(8, dtype=np.int32).reshape(2, 4) * 2 + 1
    chain.counts += elsewhere
    chain.totals += elsewhere.sum(axis=0)
    chain.sweep(0)
    own = counted(chain.words, chain.topics(), (2, 4))
    np.testing.assert_array_equal(chain.counts - elsewhere, own)


def test_mixtures_are_the_fixed_point_of_their_update():
    random = np.random.default_rng(0)
    phi = random.dirichlet(np.full(30, 0.2), 11).T.astype(np.float32).copy()
    words, counts = random.integers(30, size=25), random.integers(1, 9, 25)
    theta, empty = gibbs.infer_mixtures(phi, np.array([0, 25, 25]), words, counts, 0.5)
    joint = phi[words] * theta
    again = counts @ (joint / joint.sum(axis=1, keepdims=True)) + 0.5
    np.testing.assert_allclose(theta, again / again.sum(), atol=1e-3)
    np.testing.assert_allclose(empty, 1 / 11)
