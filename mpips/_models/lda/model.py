"""Topic mixtures of new documents, from a saved model or from the tables of a running job."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.models import gibbs
from mpips.data._documents import FIRST_WORD_ID, Bags, DocumentReader
from mpips.errors import InputError
from mpips.training._application import Metrics, Predicted, Scorer

if TYPE_CHECKING:
    import mpips
    from mpips._checkpoint import SavedModel
    from mpips.training._job import Source

WORD_TOPIC, TOTALS = "word_topic", "topic_totals"

_BATCH_CELLS = 1 << 23  # entries or documents in one batch, times topics

# Rows of word probabilities; then the offsets, row numbers and counts of each document's words.
_Problem = tuple[NDArray[np.float32], NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]


class Model(Scorer):
    def __init__(self, saved: SavedModel, settings: dict[str, Any], state: dict[str, Any]) -> None:
        super().__init__(saved, settings, state)
        self.fixed = FixedTopics(saved[WORD_TOPIC], saved[TOTALS], settings, state)

    def predict(self, source: Source, part: tuple[int, int] | None) -> Iterator[Predicted]:
        return map(Predicted, self.fixed.mixtures(source, part or (0, 1)))

    def evaluate(self, source: Source) -> Metrics:
        return self.fixed.score(source)


class FixedTopics:
    """Fits mixtures to documents. Words that training dropped or never saw are ignored."""

    def __init__(
        self, counts: Any, totals: Any, settings: dict[str, Any], state: dict[str, Any]
    ) -> None:
        """Take the live or saved tables, the run's settings and the application's state."""
        self.topics, self._alpha, self._beta = (settings[n] for n in ("topics", "alpha", "beta"))
        self._counts, self._state, self._columns = counts, state, settings.get("text", ())
        sizes = totals.pull([0])[0] + self._beta * state["vocabulary_size"]
        self._scale = (1 / sizes).astype(np.float32)
        if "word_hashes" in state:
            self._hashes, self._lines = np.unique(state["word_hashes"], return_index=True)

    def mixtures(self, source: Source, part: tuple[int, int]) -> Iterator[NDArray[np.float32]]:
        for problem in self._read(source, part):
            yield gibbs.infer_mixtures(*problem, self._alpha)

    def score(self, source: Source, ps: mpips.Worker | None = None) -> Metrics:
        """Score each document's known words under the mixture fitted to it.

        With ``ps`` the workers share the documents, and the call is collective.
        """
        sums = np.zeros(3)
        for phi, offsets, words, counts in self._read(source, (ps.rank, ps.size) if ps else (0, 1)):
            theta = gibbs.infer_mixtures(phi, offsets, words, counts, self._alpha)
            chances = np.einsum("ek,ek->e", theta.repeat(np.diff(offsets), axis=0), phi[words])
            known = chances > 0
            likelihood = counts[known] @ np.log(chances[known], dtype=np.float64)
            sums += likelihood, counts[known].sum(), len(theta)
        total, tokens, rows = ps.allreduce(sums) if ps else sums
        if not tokens:
            raise InputError(f"the model knows none of the words in {source}")
        return {"rows": int(rows), "tokens": int(tokens), "perplexity": math.exp(-total / tokens)}

    def draw_topics(
        self, bags: Bags, format: str, random: np.random.Generator
    ) -> NDArray[np.uint16]:
        """Return a likely topic for each token of ``bags``, which are sorted by document."""
        end = int(bags.documents.max(initial=-1)) + 1
        drawn = [
            gibbs.draw_topics(*problem, self._alpha, int(random.integers(2**63)))
            for problem in self._batches(bags, format, 0, end)
        ]
        return np.concatenate([np.empty(0, np.uint16), *drawn])

    def _read(self, source: Source, part: tuple[int, int]) -> Iterator[_Problem]:
        def start_reading() -> DocumentReader:
            return DocumentReader(
                source.paths,
                source.format,
                source.skip_bad_lines,
                columns=self._columns,
                trained_on=self._state["format"],
            )

        reader, begin, end = start_reading(), 0, 2**63 - 1
        if part[1] > 1:
            reader.prepare_shares()
        # Only in UCI input does a document span lines, so that shares of the bytes would cut it.
        reads_all = part[1] == 1 or reader.format == "uci"
        if reads_all and part[1] > 1:
            for _ in reader:
                pass
            begin, end = (reader.documents * i // part[1] for i in (part[0], part[0] + 1))
            reader = start_reading()
        unfinished, done = Bags.join([]), 0
        for block in reader if reads_all else reader.read(*part):
            bags = Bags.join([unfinished, block])
            bags = bags.take(np.argsort(bags.documents, kind="stable"))
            if not len(bags.documents):
                continue
            if bags.documents[0] < done:
                raise InputError(
                    f"the entries of document {bags.documents[0] + 1} are far apart in "
                    f"{source}; sort the lines below the header by document"
                )
            # The last document may go on in the next block.
            last = int(bags.documents[-1])
            yield from self._batches(bags, str(reader.format), max(begin, done), min(end, last))
            unfinished, done = bags.take(bags.documents == last), last
        stop = min(end, reader.documents)
        yield from self._batches(unfinished, str(reader.format), max(begin, done), stop)
        source.skipped_lines = 0 if reads_all and part[0] else reader.skipped_lines

    def _batches(self, bags: Bags, format: str, begin: int, end: int) -> Iterator[_Problem]:
        """Yield the documents from ``begin`` up to ``end``, empty ones included."""
        most = max(_BATCH_CELLS // self.topics, 1)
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

    def _chances(self, keys: NDArray[np.uint64], format: str) -> NDArray[np.float32]:
        """Return each word's probability in each topic; zeros for a word that the model lacks."""
        trained = self._state["format"]
        has_ids, had_ids = format in FIRST_WORD_ID, trained in FIRST_WORD_ID
        known = np.ones(len(keys), bool)
        if has_ids and had_ids:
            keys = keys + FIRST_WORD_ID[trained] - FIRST_WORD_ID[format]
        elif "word_hashes" in self._state:
            found = np.searchsorted(self._hashes, keys).clip(max=len(self._hashes) - 1)
            known = self._hashes[found] == keys
            keys = (self._lines[found] + FIRST_WORD_ID[trained]).astype(np.uint64)
        elif has_ids != had_ids and len(keys):
            advice = ", or train with --vocab" if had_ids else ""
            raise InputError(
                f"the model was trained on {trained} input and cannot match the words of "
                f"{format} input; give it {trained} input{advice}"
            )
        counts = self._counts.pull(keys)
        known &= counts.any(axis=1)
        return (counts.astype(np.float32) + self._beta) * self._scale * known[:, None]
