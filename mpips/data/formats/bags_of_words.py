"""Documents whose words are numbers: LDA-C, and UCI's bags of words."""

import os
import re
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.whole_numbers import parse_whole_numbers
from mpips.data.columns.batch import Batch
from mpips.data.files.blocks import Block, first_block, quote
from mpips.data.files.together import share_out
from mpips.data.tables.format import LineFormat, Parser
from mpips.data.tables.inputs import Input

_MAX_NUMBER = 2**31 - 1  # of documents in a file, of word ids, and of a word in a document
_MOST_TITLES = 50


class Ldac(LineFormat):
    """A row is a document."""

    name, labelled = "ldac", False

    def parser(self, head: Block, name_keys: Any) -> Parser:
        return _parse_ldac, _count_titles(head)


@dataclass(frozen=True)
class Uci(LineFormat):
    """A row is a line, with one word. ``Batch.numbers`` is its document, from 0 over all files."""

    documents: int = 0
    words: int = 0
    entries: int = 0
    """These three are as the headers say."""
    firsts: dict[str, int] | None = None
    """The number of each file's first document."""

    name, labelled = "uci", False

    def prepare(self, data: Input, ps: Any, skip_bad_lines: bool) -> "Uci":
        if self.firsts is not None:
            return self
        files = data.find(ps)
        found = share_out(ps, lambda file: _header(first_block(file))[0], files)
        documents, words, entries = np.array(found).T
        paths, firsts = (os.path.abspath(f.path) for f in files), np.cumsum(documents) - documents
        sizes = int(documents.sum()), int(words.max()), int(entries.sum())
        return Uci(*sizes, dict(zip(paths, firsts.tolist(), strict=True)))

    def parser(self, head: Block, name_keys: Any) -> Parser:
        assert self.firsts is not None
        (documents, words, _), above = _header(head)
        first = self.firsts[os.path.abspath(head.file.path)]
        return partial(_parse_uci, documents, words, first), above


def documents_of(lengths: NDArray[Any], words: NDArray[Any], counts: NDArray[Any]) -> Batch:
    """Return rows of these ``lengths``, whose keys are the words and whose values their counts."""
    offsets = np.append(0, np.cumsum(lengths))
    if counts.max(initial=0) > 2**24:  # a float32 cannot hold it, so it comes in two parts
        low = counts % 2**24
        words, offsets, counts = words.repeat(2), 2 * offsets, np.ravel([counts - low, low], "F")
    labels = np.ones(len(lengths), np.float32)
    return Batch(labels, offsets, words.astype(np.uint64, copy=False), counts.astype(np.float32))


def _parse_ldac(block: Block) -> Batch:
    numbers, widths, pairs = parse_whole_numbers(block.text)
    sizes = widths.clip(0)
    firsts = np.cumsum(sizes) - sizes
    good = (widths == 2 * pairs + 1) & (np.append(numbers, 0)[firsts] == pairs)
    good[np.searchsorted(firsts, np.flatnonzero(numbers > _MAX_NUMBER), "right") - 1] = False
    _reject(block, ~good & (widths != 0), "N followed by N pairs WORD:COUNT")
    in_pair = np.repeat(good, sizes)
    in_pair[firsts[good]] = False
    return documents_of(pairs[good], *numbers[in_pair].reshape(-1, 2).T)


def _parse_uci(documents: int, words: int, first: int, block: Block) -> Batch:
    numbers, widths, pairs = parse_whole_numbers(block.text)
    good = (widths == 3) & (pairs == 0)
    document, word, count = numbers[np.repeat(good, widths.clip(0))].reshape(-1, 3).T
    inside = (document >= 1) & (document <= documents) & (word >= 1) & (word <= words)
    inside &= count <= _MAX_NUMBER
    good[good] = inside
    _reject(
        block,
        ~good & (widths != 0),
        f"DOCUMENT WORD COUNT, with the document from 1 to {documents} and the word from 1 to "
        f"{words} as the header says",
    )
    batch = documents_of(np.ones(np.count_nonzero(inside), np.int64), word[inside], count[inside])
    return replace(batch, numbers=document[inside][:, None] + (first - 1.0))


def _reject(block: Block, bad: NDArray[np.bool_], form: str) -> None:
    if len(lines := np.flatnonzero(bad)):
        text = quote(block.text.split(b"\n")[lines[0]])
        block.reject(lines, f"{text} is not {form}, in whole numbers below 2^31")


def _count_titles(head: Block) -> int:
    """Return with how many lines of words the file opens."""
    lines = head.text.split(b"\n", _MOST_TITLES)[:-1]
    return next((i for i, it in enumerate(lines) if re.match(rb"[\s,;|\"]*[-+]?\d", it)), 0)


def _header(head: Block | None) -> tuple[list[int], int]:
    """Return the counts of documents, words and entries, and the lines above the first entry."""
    if not head or (head.is_last and head.text.isspace()):
        return [0, 0, 0], 0
    titles = _count_titles(head)
    numbers, widths, _ = parse_whole_numbers(b"\n" * titles + head.text.split(b"\n", titles)[-1])
    filled = np.flatnonzero(widths)[:4]
    # Matrix Market files are the same, but for a header on one line.
    header = filled[:1] if len(filled) and widths[filled[0]] == 3 else filled[:3]
    is_whole = widths[header].tolist() in ([1, 1, 1], [3])
    if not is_whole or (len(header) == 1 and numbers[2] < np.count_nonzero(widths) - 1):
        raise head.error(
            int(filled[0]) if len(filled) else 0,
            "a UCI bag of words opens with three lines: the counts of documents, of words and of "
            "entries; add them, or name another format with --format",
        )
    if numbers[:2].max() > _MAX_NUMBER:
        raise head.error(int(header[0]), f"the limit is {_MAX_NUMBER} documents and as many words")
    above = int(header[-1]) + 1
    if len(filled) > len(header) and widths[names := int(filled[len(header)])] < 0:
        # Column names, as long as they come in the format's own order.
        line = head.text.split(b"\n", names + 1)[names]
        above = names + 1 if re.fullmatch(rb"(?i)\W*doc\D*(word|term)\D*", line) else above
    return numbers[:3].tolist(), above
