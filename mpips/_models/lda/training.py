"""The Gibbs sweeps, and the likelihood of their result."""

import math
from collections.abc import Iterator
from itertools import count, cycle, islice
from typing import Any

import numpy as np

import mpips
from mpips._kernels.models import gibbs
from mpips._models.lda import defaults
from mpips._models.lda.bags import ENTRIES_A_ROUND, FIRST_WORD_ID, Slice, slices_of
from mpips._models.lda.corpus import Corpus
from mpips._models.lda.model import TOTALS, WORD_TOPIC, LdaModel
from mpips.data import Documents, hash_strings
from mpips.errors import InputError
from mpips.training import Metrics, Run, Stored, send_to_owners

_SWEEPS_BETWEEN_PACKING = 10
_SWEEPS_BETWEEN_TESTS = 20  # fitting mixtures to a document costs as much as many sweeps of it
_ASYNC_DELAY = 3  # clocks, for want of a bound
_TOTALS_KEY = np.zeros(1, np.uint64)


class LdaTraining(LdaModel):
    """Workers keep the documents and their topics; the servers keep the counts by word.

    A sweep goes through the vocabulary in slices, one a clock, and each worker starts at another
    slice. So a row travels once a sweep, and is seldom in two workers' hands at once.
    """

    default_epochs = 200
    validates = False
    resumes_mid_epoch = False  # documents count once, at a sweep's last step, which is redone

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
        self._counts = run.table(WORD_TOPIC, settings.topics, "int32")
        self._totals = run.table(TOTALS, settings.topics, "int64", plain=True)

        bags, bound = corpus.bags, settings.consistency
        is_bsp = isinstance(bound, mpips.BSP)
        delay = bound.lag if is_bsp else bound.s if isinstance(bound, mpips.SSP) else _ASYNC_DELAY
        words = 1 + np.count_nonzero(np.diff(bags.words))
        row_bytes = int(ps.allreduce(words, "max")) * settings.topics * 4
        run.choose(clocks=defaults.clocks(corpus.all_tokens, row_bytes, run.workers, delay))
        slices, first = list(slices_of(bags, settings.clocks)), ps.rank * settings.clocks // ps.size
        self._slices = slices[first:] + slices[:first]
        self._pushed, self._steps_done = np.zeros(settings.topics, np.int64), 0
        if run.earlier:
            topics = self._restored_topics(run.earlier)
            swept = int(run.earlier.state["swept"] * settings.clocks)
            self._steps_done = min(swept, settings.clocks - 1)
            del corpus.bags
        else:
            random = np.random.default_rng([settings.seed, ps.rank])
            topics = random.integers(settings.topics, size=corpus.tokens, dtype=np.uint16)
        sizes = settings.topics, settings.alpha, settings.beta, corpus.vocabulary_size
        tokens = bags.documents.astype(np.uint32).repeat(bags.counts)
        self._sampler = gibbs.Sampler(tokens, corpus.documents, topics, *sizes)
        # It goes on across sweeps, so that the first rows of one travel while the last ends.
        ahead = islice(cycle(self._slices), self._steps_done, None)
        self._fetched = run.fetch_ahead(ahead, self._fetch, stale=bool(delay) and not is_bsp)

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
        for (_, starts), pulls in islice(self._fetched, clocks - self._steps_done):
            self._sample(starts, *pulls, seeds[self._steps_done])
            self._steps_done += 1
            yield (self._corpus.documents if self._steps_done == clocks else 0), 0.0

    def _fetch(self, part: Slice) -> tuple["mpips.Exchange", "mpips.Exchange", Any]:
        return self._counts.exchange(part[0]), self._totals.exchange(_TOTALS_KEY), self._pushed

    def _sample(self, starts: Any, counts: Any, totals: Any, pushed: Any, seed: int) -> None:
        """``pushed`` are this worker's changes to the totals until they were pulled."""
        before, rows = totals.wait()[0] + self._pushed - pushed, counts.wait()
        self._sampler.sample(starts, rows, after := before.copy(), seed)
        with self.run.ps.grouped():
            counts.push(rows)
            totals.push((after - before)[None])
        self._pushed = self._pushed + after - before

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
        smoothing = beta * self._corpus.vocabulary_size
        for _, (sizes,) in self._totals.scan(part=(ps.rank, ps.size)):
            total += len(sizes) * math.lgamma(smoothing) - sum(map(math.lgamma, sizes + smoothing))
        total = ps.comm.allreduce(total)  # which needs no round trip to the scheduler
        if math.isnan(total):
            raise InputError(
                "one word has 2^31 tokens or more in one topic, which is the limit; "
                "remove the most frequent words from the input"
            )
        return total

    def summary(self) -> Metrics:
        ps, corpus = self.run.ps, self._corpus
        nonzeros = sum(np.count_nonzero(rows) for _, rows in self._counts.scan((ps.rank, ps.size)))
        return {
            "nonzeros": int(ps.allreduce(nonzeros)),
            "documents": corpus.all_documents,
            **({"texts_without_words": corpus.empty_texts} if corpus.empty_texts else {}),
            "tokens": corpus.all_tokens,
            "vocabulary_size": corpus.vocabulary_size,
            **({"unused_columns": self._unused} if self._unused else {}),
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

    def _restored_topics(self, saved: Stored) -> Any:
        """Return the tokens' topics, from the workers that had them before. Collective."""
        ps, corpus = self.run.ps, self._corpus

        def saved_tokens() -> Iterator[tuple[Any, Any, Any]]:
            """Yield the document of each token, its place in that, and its topic."""
            for old, state in zip(count(ps.rank, ps.size), self.run.own_states()):
                starts = np.cumsum(state["lengths"]) - state["lengths"]
                for first in range(0, len(state["topics"]), ENTRIES_A_ROUND):
                    topics = state["topics"][first : first + ENTRIES_A_ROUND]
                    tokens = first + np.arange(len(topics))
                    documents = starts.searchsorted(tokens, "right") - 1
                    yield documents * saved.workers + old, tokens - starts[documents], topics

        # One more document, with no tokens, stands for all that this worker does not have.
        lengths, starts = np.append(corpus.lengths, 0), np.append(0, np.cumsum(corpus.lengths))
        topics, missing = np.empty(corpus.tokens, np.uint16), corpus.tokens
        fits = saved.state.get("checksum", corpus.checksum) == corpus.checksum
        rounds = send_to_owners(ps.comm, saved_tokens(), ["i8", "i8", "u2"], lambda d: d % ps.size)
        for numbers, places, old in rounds:
            documents = np.minimum(numbers // ps.size, corpus.documents)
            if fits := fits and bool((places < lengths[documents]).all()):
                topics[starts[documents] + places] = old
                missing -= len(old)
        if ps.allreduce(int(bool(missing) or not fits)):
            raise InputError(
                "the words are not those of the saved run; repeat its command, with the same "
                "--vocab and --format, or give a new --out"
            )
        return topics
