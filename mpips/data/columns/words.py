"""Splitting text in any script into words. Saved models depend on these rules."""

import unicodedata
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpips._kernels.readers.cells import Cells
from mpips._kernels.readers.words import ALONE, APOSTROPHE, LETTER, MARK, SPACE, find_words
from mpips.data.columns.unicode import END_OF_CELL
from mpips.data.columns.values import cells_of
from mpips.data.tables.arrow import strings_of

_END_POINT = 0xDC00 + END_OF_CELL  # the surrogate that this byte decodes as
# Scripts that put no spaces between words: each character counts as one, and pairs do the rest.
_UNSPACED = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR", "IDEOGRAPHIC")
# A soft hyphen, joiners and variation selectors change only how a word looks.
_INVISIBLE = "\u00ad\u200c\u200d\ufe0e\ufe0f"


def split_words(texts: Any) -> tuple[NDArray[np.int64], Any]:
    """Return ``(offsets, words)``: text ``i`` has ``words[offsets[i] : offsets[i + 1]]``.

    ``texts`` is a list or an Arrow array, and ``words`` is an Arrow array.
    """
    offsets, words = word_cells(cells_of(texts))
    return offsets, strings_of(words)


def word_cells(texts: Cells) -> tuple[NDArray[np.int64], Cells]:
    """As ``split_words``.

    A word is a run of letters and digits, with any accents and inner apostrophes, in Unicode's
    NFKC form and with its case folded. A symbol such as a currency sign or an emoji is a word too.
    """
    packed = texts.joined()
    starts, ends = packed.starts.copy(), packed.ends.copy()
    text, kinds = np.frombuffer(packed.text.tobytes().lower(), np.uint8), _ASCII_KINDS
    if text.max(initial=0) > 127:
        # Only these cells need Unicode's tables. They are written anew, behind the others.
        wide = np.unique(ends.searchsorted(np.flatnonzero(text > 127), "right"))
        folded, kinds = _folded_cells(packed.take(wide).joined())
        starts[wide], ends[wide] = folded.starts + len(text), folded.ends + len(text)
        text = np.concatenate([text, folded.text])
    offsets, starts, ends = find_words(starts, ends, text, kinds)
    return offsets, Cells(starts, ends, text)


def _folded_cells(packed: Cells) -> tuple[Cells, NDArray[np.uint8]]:
    """Fold cells that lie end to end; return them, and the kind of each of their code points."""
    raw = np.where(packed.text == END_OF_CELL, np.uint8(ord(" ")), packed.text)
    marked = np.insert(raw, packed.ends, END_OF_CELL)
    text = _folded(marked.tobytes().decode(errors="surrogateescape"))
    points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    present = np.flatnonzero(np.bincount(points))
    kinds = np.zeros(present[-1] + 1, np.uint8)
    kinds[:128], kinds[present] = _ASCII_KINDS, list(map(_kind, present.tolist()))
    encoded = np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)
    places = np.append(np.flatnonzero(encoded >> 6 != 0b10), len(encoded)).astype(np.int32)
    cuts = np.flatnonzero(points == _END_POINT)
    return Cells(places[np.append(0, cuts[:-1] + 1)], places[cuts], encoded), kinds


def _folded(text: str) -> str:
    for character in _INVISIBLE:
        text = text.replace(character, "")
    return unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")


@cache
def _kind(point: int) -> int:
    character = chr(point)
    category = unicodedata.category(character)
    if category[0] in "LN":
        unspaced = category != "Nd" and unicodedata.name(character, "").startswith(_UNSPACED)
        return ALONE if unspaced else LETTER
    if category in ("So", "Sc"):
        return ALONE
    return MARK if category[0] == "M" else APOSTROPHE if character == "'" else SPACE


_ASCII_KINDS = np.array(list(map(_kind, range(128))), np.uint8)
