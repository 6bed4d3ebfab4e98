"""The Gibbs sweeps, and the likelihood and top words of their result."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._kernels.models import gibbs
from mpips._models.lda import defaults
from mpips._models.lda.bags import FIRST_WORD_ID, TokenOrder
from mpips._models.lda.corpus import Corpus
from mpips._models.lda.model import TOTALS, WORD_TOPIC, LdaModel
from mpips.data import Documents, hash_strings
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import Leaders, Metrics, Run, Stored

_TOP_WORDS = 10
_SWEEPS_BETWEEN_PACKING = 10
_SWEEPS_BETWEEN_TESTS = 20  # fitting mixtures to a document costs as much as many sweeps of it
_ASYNC_DELAY = 3  # clocks, for want of a bound
_TOTALS_KEY = np.zeros(1, np.uint64)


class _Pulls(NamedTuple):
    totals: Any
    rows: Any
    buffer: NDArray[np.int32]
    pushed: NDArray[np.int64]  # this worker's changes to the totals until these pulls began


class LdaTraining(LdaModel):
    """Workers keep the documents and their topics; the servers keep the counts by word.

    A sweep goes through the vocabulary in slices, one a clock, and each worker starts at another
    slice. So a row travels once a sweep, and is seldom in two workers' hands at once.
    """

    default_epochs = 200
    validates = False
    resumes_mid_epoch = False  # documents count once, at a sweep's last step, which is redone

    # Only benchmarks/staleness.py changes these two, to show what the row cache saves.
    document_groups, cache_rows = 1, 0

    def setup(self, run: Run) -> None:
        ps, settings, data = run.ps, self.settings, run.data
        kind = data.format or (run.earlier.state["format"] if run.earlier else None)
        format: Any = Documents(kind, settings.text).prepare(data.paths, ps, data.skip_bad_lines)
        run.choose(format=format.name, consistency=mpips.SSP(1))
        self._unused = format.unused_columns(data.paths) if settings.text else []
        self._corpus = corpus = Corpus(run, data.read_as(format), settings)
        if not corpus.all_tokens:
            raise InputError(f"there are no words to train on in {data}")
        self.words = {n: getattr(corpus, n) for n in ("format", "vocabulary_size", "kept_share")}
        if corpus.vocabulary and corpus.format in FIRST_WORD_ID:
            self.words["word_hashes"] = hash_strings(corpus.vocabulary[: corpus.vocabulary_size])
        self._counts = run.table(WORD_TOPIC, settings.topics, "int32", cache_rows=self.cache_rows)
        self._totals = run.table(TOTALS, settings.topics, "int64", plain=True)

        order, bound = TokenOrder(corpus.bags, self.document_groups), settings.consistency
        is_bsp = isinstance(bound, mpips.BSP)
        delay = bound.lag if is_bsp else bound.s if isinstance(bound, mpips.SSP) else _ASYNC_DELAY
        row_bytes = int(ps.allreduce(len(order.words), "max")) * settings.topics * 4
        run.choose(clocks=defaults.clocks(corpus.all_tokens, row_bytes, run.workers, delay))
        self._slices = list(order.slices(settings.clocks))
        longest = max(len(words) for words, _ in self._slices)
        self._buffers = list(np.empty((2, longest, settings.topics), np.int32))
        self._allows_stale = bool(delay) and not is_bsp
        self._pushed, self._steps_done = np.zeros(settings.topics, np.int64), 0
        if run.earlier:
            topics = corpus.restore_topics(run.earlier)
            swept = int(run.earlier.state["swept"] * settings.clocks)
            self._steps_done = min(swept, settings.clocks - 1)
            del corpus.bags
        else:
            random = np.random.default_rng([settings.seed, ps.rank])
            topics = random.integers(settings.topics, size=corpus.tokens, dtype=np.uint16)
        sizes = settings.topics, settings.alpha, settings.beta, corpus.vocabulary_size
        self._sampler = gibbs.Sampler(order.documents, corpus.documents, topics, *sizes)

    def keys_by_table(self) -> Iterator[Any]:
        return iter(())  # set-up has stored every word

    def start(self, old: Stored | None) -> None:
        """With --init-from, the tokens' first topics are drawn from the old model."""
        corpus, topics = self._corpus, self.settings.topics
        if old:
            if old.name != "lda" or old.settings.topics != topics:
                raise InputError(
                    f"--init-from needs a run of `mpips train lda --topics {topics}`, "
                    f"which {old.folder} is not"
                )
            bags = corpus.bags.take(np.argsort(corpus.bags.documents, kind="stable"))
            random = np.random.default_rng([self.settings.seed, self.run.ps.rank])
            self._sampler.assign(LdaModel.opened(old).draw_topics(bags, corpus.format, random))
        del corpus.bags
        for words, starts in self._slices:
            rows = self._sampler.count(starts)
            self._counts.push(words, rows)
            self._totals.push(_TOTALS_KEY, rows.sum(axis=0, dtype=np.int64)[None])
        self.run.ps.barrier()

    def steps(self, epoch: int) -> Iterator[tuple[int, float]]:
        run, clocks = self.run, len(self._slices)
        # The first sweep too, so that a wrong test file shows at once.
        self.tests_epoch = not (epoch and (epoch + 1) % _SWEEPS_BETWEEN_TESTS)
        self.tests_epoch |= epoch + 1 == run.epochs
        if epoch % _SWEEPS_BETWEEN_PACKING == 0:
            self._sampler.assign(self._sampler.assignments())
        entropy = np.random.SeedSequence([self.settings.seed, run.ps.rank, epoch])
        seeds = entropy.generate_state(clocks, np.uint64).tolist()
        left = range(self._steps_done, clocks)
        for step, pulls in run.fetch_ahead(left, self._fetch, stale=self._allows_stale):
            if pulls:
                self._sample(step, pulls, seeds[step])
            self._steps_done = step + 1
            yield (self._corpus.documents if step + 1 == clocks else 0), 0.0

    def _slice_at(self, step: int) -> tuple[Keys, NDArray[np.int64]]:
        ps, clocks = self.run.ps, len(self._slices)
        return self._slices[(step + ps.rank * clocks // ps.size) % clocks]

    def _fetch(self, step: int) -> _Pulls | None:
        words, _ = self._slice_at(step)
        if not len(words):
            return None
        totals, buffer = self._totals.pull_async(_TOTALS_KEY), self._buffers.pop()
        rows = self._counts.pull_async(words, out=buffer[: len(words)])
        return _Pulls(totals, rows, buffer, self._pushed)

    def _sample(self, step: int, pulls: _Pulls, seed: int) -> None:
        words, starts = self._slice_at(step)
        before, rows = pulls.totals.wait()[0] + self._pushed - pulls.pushed, pulls.rows.wait()
        totals = before.copy()
        self._sampler.sample(starts, rows, totals, seed)
        with self.run.ps.grouped():
            self._counts.push_async(words, rows)
            self._totals.push_async(_TOTALS_KEY, (totals - before)[None])
        self._pushed = self._pushed + totals - before
        self._buffers.append(pulls.buffer)

    def end_epoch(self, epoch: int, rows: int, loss: float) -> Metrics:
        self._steps_done = 0
        if (epoch + 1) % self.settings.likelihood_every and epoch + 1 < self.run.epochs:
            return {}
        return {"log_likelihood_per_token": self._log_likelihood() / self._corpus.all_tokens}

    def _log_likelihood(self) -> float:
        """Return log p(w, z). Collective."""
        ps, beta = self.run.ps, self.settings.beta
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

    def summary(self) -> Metrics:
        ps, corpus = self.run.ps, self._corpus
        nonzeros = sum(np.count_nonzero(rows) for _, rows in self._counts.scan((ps.rank, ps.size)))
        own = Leaders(self._counts.scan((ps.rank, ps.size)), self.settings.topics, _TOP_WORDS)
        best = ps.comm.reduce(own, op=Leaders.joined)
        return {
            "nonzeros": int(ps.allreduce(nonzeros)),
            "documents": corpus.all_documents,
            **({"texts_without_words": corpus.empty_texts} if corpus.empty_texts else {}),
            "tokens": corpus.all_tokens,
            "vocabulary_size": corpus.vocabulary_size,
            **({"unused_columns": self._unused} if self._unused else {}),
            "top_words": best and [words["key"].tolist() for words in best.by_column()],
        }

    def state_dict(self) -> dict[str, Any]:
        state = self.words | {
            "topics": self._sampler.assignments(),
            "lengths": self._corpus.lengths,
            "checksum": self._corpus.checksum,
            "swept": self._steps_done / len(self._slices),
        }
        if self.run.ps.rank:
            state.pop("word_hashes", None)
        return state
