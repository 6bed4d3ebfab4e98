"""The Gibbs sweeps, and the likelihood and top words of their result."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._answers.saved import scorer_of
from mpips._checkpoint import SavedModel
from mpips._kernels.models import gibbs
from mpips._models.lda.corpus import Corpus
from mpips._models.lda.model import TOTALS, WORD_TOPIC, FixedTopics, Model
from mpips._models.lda.token_order import TokenOrder
from mpips.consistency import Consistency
from mpips.data import hash_strings
from mpips.data._documents import FIRST_WORD_ID
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training._application import MAY_CHANGE, Application, Metrics
from mpips.training._job import Job, Source
from mpips.training._leaders import Leaders, labels_of

_LIKELIHOOD = "log_likelihood_per_token"
_TOP_WORDS = 10
_SLICE_BYTES = 1 << 20  # of counts pulled at one clock, so that they stay in the processor's cache
_SWEEPS_BETWEEN_PACKING = 10
_SWEEPS_BETWEEN_TESTS = 20  # fitting mixtures to a document costs as much as many sweeps of it
_TOTALS_KEY = np.zeros(1, np.uint64)


@dataclass(frozen=True)
class Settings:
    topics: int = 20
    alpha: float = 0.1
    beta: float = 0.01
    text: tuple[str, ...] = ()
    min_documents: int | None = None
    max_share: float | None = None
    stop_words: str | None = None
    """Stands for what the file holds, so that a run notices other words and not a move."""
    stop_words_file: str | None = field(default=None, metadata=MAY_CHANGE)
    vocab: str | None = field(default=None, metadata=MAY_CHANGE)
    clocks: int | None = field(default=None, metadata=MAY_CHANGE)
    likelihood_every: int = field(default=1, metadata=MAY_CHANGE)
    # Only benchmarks/staleness.py sets these two, to show what the row cache saves.
    document_groups: int = field(default=1, metadata=MAY_CHANGE)
    cache_rows: int = field(default=0, metadata=MAY_CHANGE)


class LDA(Application):
    """Workers keep the documents and their topics; the servers keep the counts by word.

    A sweep goes through the vocabulary in slices, one a clock, and each worker starts at another
    slice. So a row travels once a sweep, and is seldom in two workers' hands at once.
    """

    name = "lda"
    monitor = _LIKELIHOOD
    default_epochs = 200
    resumes_mid_epoch = False  # documents count once, at a sweep's last step, which is redone

    def __init__(self, ps: mpips.Worker, job: Job, settings: Settings) -> None:
        super().__init__(ps, job, settings)
        self._corpus = corpus = Corpus(ps, job.data, settings)
        self._tokens = int(ps.allreduce(corpus.tokens))
        if not self._tokens:
            raise InputError(f"there are no words to train on in {job.data}")

        options = job.table_options(mpips.SSP(1))
        consistency = options["consistency"]
        self._counts = ps.table(
            WORD_TOPIC, settings.topics, "int32", cache_rows=settings.cache_rows, **options
        )
        self._totals = ps.table(TOTALS, settings.topics, "int64", consistency=consistency)
        self.tables = [self._counts, self._totals]

        order = TokenOrder(corpus.bags, settings.document_groups)
        clocks = settings.clocks or self._choose_clocks(len(order.words), consistency)
        self._slices = list(order.slices(clocks))
        longest = max(len(words) for words, _ in self._slices)
        self._rows = np.empty((2, longest, settings.topics), np.int32)  # this slice's and the next
        self._may_fetch_ahead = not isinstance(consistency, mpips.BSP) and _delay_of(consistency)
        self._steps_done = 0
        self._counted_by_all = False
        self._last_likelihood: Metrics | None = None
        if ps.restored:
            topics = corpus.restore_topics(ps.restored)
            self._steps_done = min(int(ps.restored[0]["app"]["swept"] * clocks), clocks - 1)
        else:
            random = np.random.default_rng([job.seed, ps.rank])
            topics = random.integers(settings.topics, size=corpus.tokens, dtype=np.uint16)
        self._sampler = gibbs.Sampler(
            order.documents,
            corpus.documents,
            topics,
            settings.topics,
            settings.alpha,
            settings.beta,
            corpus.vocabulary_size,
        )
        if ps.restored or not job.init_from:
            del corpus.bags
        if not ps.restored and not job.init_from:
            self._push_counts()

    def _choose_clocks(self, rows: int, consistency: Consistency) -> int:
        """Return enough clocks a sweep for a slice's counts to arrive before the next visitor."""
        workers = self.ps.size
        delay = _delay_of(consistency)
        apart = min(2 * workers * (delay + 1), self._tokens // workers // 500, 256)
        small = math.ceil(rows * self.settings.topics * 4 / _SLICE_BYTES)
        return int(self.ps.allreduce(max(apart if workers > 1 else 1, small, 4), op="max"))

    def _push_counts(self) -> None:
        for words, starts in self._slices:
            rows = self._sampler.count(starts)
            self._counts.push(words, rows)
            self._totals.push(_TOTALS_KEY, rows.sum(axis=0, dtype=np.int64)[None])

    def warm_start(self, saved: SavedModel) -> None:
        """Draw the first assignments from the old topics. The old counts are not kept."""
        assert self.job.init_from is not None
        old, corpus = scorer_of(saved), self._corpus
        if not isinstance(old, Model) or old.fixed.topics != self.settings.topics:
            raise InputError(
                f"--init-from needs a run of `mpips train lda --topics {self.settings.topics}`, "
                f"which {self.job.init_from} is not"
            )
        by_document = corpus.bags.take(np.argsort(corpus.bags.documents, kind="stable"))
        random = np.random.default_rng([self.job.seed, self.ps.rank])
        self._sampler.assign(old.fixed.draw_topics(by_document, corpus.format, random))
        del corpus.bags
        self._push_counts()

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        ps, clocks = self.ps, len(self._slices)
        if not self._counted_by_all:
            ps.barrier()
            self._counted_by_all = True
        if epoch % _SWEEPS_BETWEEN_PACKING == 0:
            self._sampler.assign(self._sampler.assignments())
        entropy = np.random.SeedSequence([self.job.seed, ps.rank, epoch])
        seeds = entropy.generate_state(clocks, np.uint64).tolist()
        # Rows that are fetched early are a clock older, which pays only if they cross a network.
        looks_ahead = self._may_fetch_ahead and any(s["bytes_sent"] for s in ps.stats()["servers"])
        ahead, unseen = None, np.zeros(self.settings.topics, np.int64)
        for step in range(self._steps_done, clocks):
            with ps.grouped():
                pulls, ahead = ahead or self._fetch(step, step % 2 if looks_ahead else 0), None
                if looks_ahead and step + 1 < clocks:
                    ahead = self._fetch(step + 1, (step + 1) % 2)
            change = self._sample(step, pulls, unseen, seeds[step])
            unseen = change if ahead else 0 * change
            self._steps_done = step + 1
            yield (self._corpus.documents if step + 1 == clocks else 0), 0.0

    def _slice_at(self, step: int) -> tuple[Keys, NDArray[np.int64]]:
        clocks = len(self._slices)
        return self._slices[(step + self.ps.rank * clocks // self.ps.size) % clocks]

    def _fetch(self, step: int, buffer: int) -> list[Any]:
        """Start the pulls of the totals and of a step's rows; none if it has no words."""
        words, _ = self._slice_at(step)
        if not len(words):
            return []
        rows = self._rows[buffer, : len(words)]
        return [self._totals.pull_async(_TOTALS_KEY), self._counts.pull_async(words, out=rows)]

    def _sample(
        self, step: int, pulls: list[Any], unseen: NDArray[np.int64], seed: int
    ) -> NDArray[np.int64]:
        """Sample a slice, and return its change to the totals.

        ``unseen`` is this worker's change to them since the ``pulls`` began.
        """
        if not pulls:
            return 0 * unseen
        words, starts = self._slice_at(step)
        before, rows = pulls[0].wait()[0] + unseen, pulls[1].wait()
        totals = before.copy()
        self._sampler.sample(starts, rows, totals, seed)
        with self.ps.grouped():
            self._counts.push_async(words, rows)
            self._totals.push_async(_TOTALS_KEY, (totals - before)[None])
        return totals - before

    def skipped_lines(self) -> int:
        return self._corpus.skipped_lines

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        self._steps_done = 0
        if (epoch + 1) % self.settings.likelihood_every and epoch + 1 < self.job.epochs:
            return {}
        return {_LIKELIHOOD: self._log_likelihood() / self._tokens}

    def _log_likelihood(self) -> float:
        """Return log p(w, z). Collective."""
        ps, beta = self.ps, self.settings.beta
        total = self._sampler.log_prior()
        for _, rows in self._counts.scan(part=(ps.rank, ps.size)):
            total += gibbs.sum_log_rises(rows.ravel(), beta)
        if ps.rank == 0:
            smoothing = beta * self._corpus.vocabulary_size
            sizes = self._totals.pull(_TOTALS_KEY)[0] + smoothing
            total += len(sizes) * math.lgamma(smoothing) - sum(map(math.lgamma, sizes))
        total = float(ps.allreduce(total))
        if math.isnan(total):
            raise InputError(
                "one word has 2^31 tokens or more in one topic, which is the limit; "
                "remove the most frequent words from the input"
            )
        return total

    def is_tested(self, epoch: int) -> bool:
        # The first sweep too, so that a wrong test file shows at once.
        return (
            epoch == 0 or (epoch + 1) % _SWEEPS_BETWEEN_TESTS == 0 or epoch + 1 == self.job.epochs
        )

    def score(self, source: Source) -> Metrics:
        fixed = FixedTopics(self._counts, self._totals, asdict(self.settings), self._word_state())
        return fixed.score(source, self.ps)

    def converged(self, previous: Metrics | None, current: Metrics, tol: float) -> bool:
        if _LIKELIHOOD not in current:
            return False
        if not previous or _LIKELIHOOD not in previous:
            previous = self._last_likelihood
        self._last_likelihood = current
        return super().converged(previous, current, tol)

    def summary(self) -> Metrics:
        ps, corpus = self.ps, self._corpus
        shares = self._counts.scan(part=(ps.rank, ps.size))
        best = ps.comm.reduce(Leaders(shares, self.settings.topics, _TOP_WORDS), op=Leaders.joined)
        return {
            **super().summary(),
            "documents": int(ps.allreduce(corpus.documents)),
            "tokens": self._tokens,
            "vocabulary_size": corpus.vocabulary_size,
            "top_words": best and [words["key"].tolist() for words in best.by_column()],
        }

    @classmethod
    def named(cls, summary: Metrics, directory: Path) -> Metrics:
        saved = mpips.load(directory)
        words = [labels_of(keys, saved.names(keys)) for keys in summary["top_words"]]
        return summary | {"top_words": words}

    def state_dict(self) -> dict[str, Any]:
        state = {
            "topics": self._sampler.assignments(),
            "lengths": self._corpus.lengths,
            "checksum": self._corpus.checksum,
            "swept": self._steps_done / len(self._slices),
            **self._word_state(),
        }
        if self.ps.rank:
            state.pop("word_hashes", None)
        return state

    def _word_state(self) -> dict[str, Any]:
        """Return what it takes to match the words of new documents with the table's keys."""
        corpus = self._corpus
        state = {"format": corpus.format, "vocabulary_size": corpus.vocabulary_size}
        if corpus.vocabulary and corpus.format in FIRST_WORD_ID:
            state["word_hashes"] = hash_strings(corpus.vocabulary[: corpus.vocabulary_size])
        return state


def _delay_of(consistency: Consistency) -> int:
    """Return by how many clocks a read may trail."""
    if isinstance(consistency, mpips.BSP):
        return consistency.lag
    return consistency.s if isinstance(consistency, mpips.SSP) else 3
