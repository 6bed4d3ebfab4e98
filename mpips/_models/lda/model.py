"""Topic mixtures of new documents, from live or saved tables."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpips
from mpips._kernels.models import gibbs
from mpips._models.lda.bags import FIRST_WORD_ID, Bags, whole_documents
from mpips.data import Documents
from mpips.errors import InputError
from mpips.keys import Keys
from mpips.training import Metrics, Model, Predicted, Ranking, Source, Stored, labels_of, rankings

WORD_TOPIC, TOTALS = "word_topic", "topic_totals"

_BATCH_CELLS = 1 << 23  # entries or documents in one batch, times topics
_TOP_WORDS, _TOPICS_SHOWN = 10, 50

# Rows of word probabilities; then the offsets, row numbers and counts of each document's words.
_Problem = tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]


class LdaModel(Model):
    """Fits mixtures to documents. Words that training dropped or never saw are ignored."""

    criterion = "perplexity"

    words: dict[str, Any]
    """What it takes to match the words of new documents with the table's keys."""

    def open(self, stored: Stored) -> None:
        self.words = stored.state

    def predictions(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        return (Predicted(theta) for theta, _ in self._mixtures(source, part, warns=True))

    def evaluate(self, source: Source, ps: "mpips.Worker | None" = None) -> Metrics:
        """Score each document's known words under the mixture fitted to it."""
        sums, part = np.zeros(3), (ps.rank, ps.size) if ps else None
        for theta, (phi, offsets, rows, counts) in self._mixtures(source, part, warns=not ps):
            chances = np.einsum("ek,ek->e", theta.repeat(np.diff(offsets), axis=0), phi[rows])
            counts, chances = counts[chances > 0], chances[chances > 0]
            sums += counts @ np.log(chances, dtype=np.float64), counts.sum(), len(theta)
        total, known, documents = ps.allreduce(sums) if ps else sums
        if not known:
            raise InputError(f"the model knows none of the words in {source}")
        perplexity = math.exp(-total / known)
        return {"rows": int(documents), "tokens": int(known), "perplexity": perplexity}

    def _mixtures(
        self, source: Source, part: tuple[int, int] | None, warns: bool
    ) -> Iterator[tuple[NDArray[np.float32], _Problem]]:
        asked = Documents(source.format, tuple(self.settings.text), self.words["format"])
        source = source.read_as(asked.prepare(source.paths, None, source.skip_bad_lines))
        known = tokens = 0
        for bags, begin, end in whole_documents(source, part or (0, 1)):
            for problem in self._problems(bags, begin, end, source.format.name):
                phi, _, rows, counts = problem
                known, tokens = known + counts[phi[rows, 0] > 0].sum(), tokens + counts.sum()
                yield gibbs.infer_mixtures(*problem, self.settings.alpha), problem
        if warns and known < tokens * self.words["kept_share"] / 2:
            text = "the model knows only %.0f%% of the words in %s, and ignores the others"
            self.log.warning(text, 100 * known / tokens, source)

    def strongest(self, count: int) -> Iterator[Ranking]:
        titles = [f"topic {topic}" for topic in range(self.settings.topics)]
        counts = self.tables[WORD_TOPIC].scan()
        return rankings(self.tables, counts, titles, count, shows_values=False)

    def report(self, summary: Metrics) -> list[str]:
        topics = list(self.strongest(_TOP_WORDS))
        summary["top_words"] = [labels_of(topic.keys, topic.names) for topic in topics]
        more = [f"all {len(topics)} topics are in summary.json"] * (len(topics) > _TOPICS_SHOWN)
        return [line for topic in topics[:_TOPICS_SHOWN] for line in topic.lines()] + more

    def draw_topics(self, bags: Bags, format: str, random: np.random.Generator) -> Any:
        """Return a likely topic for each token of ``bags``, which are sorted by document."""
        end = int(bags.documents.max(initial=-1)) + 1
        drawn = [
            gibbs.draw_topics(*problem, self.settings.alpha, int(random.integers(2**63)))
            for problem in self._problems(bags, 0, end, format)
        ]
        return np.concatenate([np.empty(0, np.uint16), *drawn])

    def _problems(self, bags: Bags, begin: int, end: int, format: str) -> Iterator[_Problem]:
        """Yield the documents from ``begin`` up to ``end``, empty ones included."""
        most = max(_BATCH_CELLS // self.settings.topics, 1)
        while begin < end:
            first = int(np.searchsorted(bags.documents, begin))
            stop = min(end, begin + most)
            if first + most < len(bags.documents):
                stop = min(stop, max(begin + 1, int(bags.documents[first + most])))
            offsets = np.searchsorted(bags.documents, np.arange(begin, stop + 1))
            batch = bags.take(slice(first, offsets[-1]))
            keys, rows = np.unique(batch.words, return_inverse=True)
            yield self._chances(keys, format), offsets - first, rows, batch.counts
            begin = stop

    def _chances(self, keys: Keys, format: str) -> NDArray[np.float32]:
        """Return each word's probability in each topic; zeros for a word that the model lacks."""
        trained, beta = self.words["format"], self.settings.beta
        has_ids, had_ids = format in FIRST_WORD_ID, trained in FIRST_WORD_ID
        known = np.ones(len(keys), bool)
        if has_ids and had_ids:
            keys = keys + FIRST_WORD_ID[trained] - FIRST_WORD_ID[format]
        elif "word_hashes" in self.words:
            hashes, lines = self._vocabulary
            found = np.searchsorted(hashes, keys).clip(max=len(hashes) - 1)
            known = hashes[found] == keys
            keys = (lines[found] + FIRST_WORD_ID[trained]).astype(np.uint64)
        elif has_ids != had_ids and len(keys):
            advice = ", or train with --vocab" if had_ids else ""
            raise InputError(
                f"the model was trained on {trained} input and cannot match the words of "
                f"{format} input; give it {trained} input{advice}"
            )
        counts = self.tables[WORD_TOPIC].pull(keys)
        known &= counts.any(axis=1)
        sizes = self.tables[TOTALS].pull([0])[0] + beta * self.words["vocabulary_size"]
        return (counts.astype(np.float32) + beta) * (1 / sizes).astype(np.float32) * known[:, None]

    @cached_property
    def _vocabulary(self) -> tuple[Keys, NDArray[np.intp]]:
        return np.unique(self.words["word_hashes"], return_index=True)
