"""Documents as bags of words: a row's keys are its words, and its values their counts."""

import re
import unicodedata
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np

from mpips.data.columns.batch import Batch
from mpips.data.columns.hashing import NameKeys, hash_strings
from mpips.data.columns.values import cells_of
from mpips.data.columns.words import word_cells
from mpips.data.files.blocks import Block, head_of, quote
from mpips.data.files.file import File
from mpips.data.files.together import share_out
from mpips.data.formats.bags_of_words import Ldac, Uci, documents_of
from mpips.data.tables.arrow import cells_from
from mpips.data.tables.dialect import Hints, looks_like_table
from mpips.data.tables.format import Encoder, Format, LineFormat, Parser, TableFormat
from mpips.data.tables.inputs import as_input
from mpips.data.tables.names import folded, places_in, split_names
from mpips.data.tables.records import Part, Places, Records
from mpips.data.tables.table import Table
from mpips.errors import InputError

_SAMPLED_LINES, _SAMPLED_TOKENS = 50, 5000
_LDAC_LINE = re.compile(rb"\W*\d+([ \t,;|\"]+\d+:\d)")
_NUMBERS_LINE = re.compile(rb"[\s,;|\"]*\d[\d\s,;|\".eE+]*")
_RAW_SHARE, _MOST_WORDS_IN_A_TOKEN = 0.03, 5


class Prose(LineFormat):
    """A document on each line, split by ``split_words``."""

    name, labelled = "prose", False

    def parser(self, head: Block, name_keys: NameKeys | None) -> Parser:
        return lambda block: _bags(*self.split(block.lines()), name_keys), 0

    def split(self, lines: list[str]) -> tuple[Any, Any]:
        return word_cells(cells_from(lines))


class Text(Prose):
    """A document on each line, split at white space alone."""

    name = "text"

    def split(self, lines: list[str]) -> tuple[Any, Any]:
        documents = list(map(str.split, lines))
        return np.cumsum([0, *map(len, documents)]), list(chain.from_iterable(documents))


@dataclass(frozen=True)
class TextColumns(TableFormat):
    """A document in each row of a table: the words of these ``columns``."""

    columns: tuple[str, ...]

    name, labelled = "table", False

    @property
    def hints(self) -> Hints:
        # Whether a comma is part of a name shows only in the header.
        guesses = split_names(self.columns, ()) or self.columns
        return Hints(frozenset([*self.columns, *guesses]), label=guesses[0])

    def encoder(self, table: Table, name_keys: NameKeys | None) -> "_Encoder":
        return _Encoder(split_names(self.columns, table.names) or [*self.columns], name_keys)


class _Encoder(Encoder):
    def __init__(self, names: list[str], name_keys: NameKeys | None) -> None:
        self._names, self._name_keys = names, name_keys

    def columns(self, part: Part) -> Places:
        return places_in(part, self._names)

    def encode(self, records: Records) -> Batch:
        texts, *others = (cells_of(records.columns[name]) for name in self._names)
        for other in others:
            texts = other.joined(b" ", before=texts)
        return _bags(*word_cells(texts), self._name_keys)


def _bags(offsets: Any, words: Any, name_keys: NameKeys | None) -> Batch:
    keys = hash_strings(words)
    if name_keys:
        name_keys(words, keys=keys)
    return documents_of(np.diff(offsets), keys, np.ones(len(keys), np.float32))


_LINES = {"prose": Prose(), "text": Text(), "ldac": Ldac(), "uci": Uci()}


@dataclass(frozen=True)
class Documents(Format):
    """The format ``"documents"``, which ``prepare`` turns into that of one ``kind``."""

    kind: str | None = None
    """prose, text, ldac, uci or table; by default it follows from the files."""
    columns: tuple[str, ...] = ()
    """Those of a table that hold the text."""
    trained_on: str | None = None
    """The kind that a model was trained on, if it is to score these: lines are split alike."""

    name, labelled = "documents", False

    def prepare(self, data: Any, ps: Any, skip_bad_lines: bool) -> Format:
        if self.kind not in (None, "table", *_LINES):
            raise InputError(f"documents come as {', '.join(_LINES)} or table, not as {self.kind}")
        files = (data := as_input(data)).find(ps)
        is_typed, is_asked = not files[0].is_text, self.columns and not self.trained_on
        kind = self.kind or ("table" if is_typed or is_asked else self._detect(files, ps))
        if kind != "table" and not is_typed:
            return _LINES[kind].prepare(data, ps, skip_bad_lines)
        if kind != "table" or not self.columns:
            advice = "leave out --format" if self.columns else self._column_advice()
            raise InputError(f"{files[0].path} is a table; {advice}")
        return TextColumns(tuple(self.columns))

    def _detect(self, files: list[File], ps: Any) -> str:
        found = dict(zip(share_out(ps, self._kind_of, files), files, strict=True))
        found.pop(None, None)
        if "prose" in found:  # splitting does prepared text no harm
            found.pop("text", None)
        if len(found) > 1:
            (kind, file), (other_kind, other), *_ = found.items()
            raise InputError(
                f"{other.path} looks like {other_kind}, but {file.path} like {kind}; give only the "
                "documents as DATA, and any vocabulary as --vocab, or name the format with --format"
            )
        return next(iter(found), None) or "text"

    def _kind_of(self, file: File) -> str | None:
        if not file.is_text or (head := head_of(file)) is None:
            return None if file.is_text else "table"
        was_raw = self.trained_on in ("prose", "table")
        if not was_raw and (kind := _kind_of_numbers(head)):
            return kind
        if not _is_table(head, self.columns):
            return "prose" if was_raw or (not self.trained_on and _is_raw(head)) else "text"
        if self.columns:
            return "table"
        start = quote(head.text.lstrip().partition(b"\n")[0])
        raise InputError(
            f"{file.path} looks like a table: it starts with {start}; {self._column_advice()}, or "
            f"give --format {'text' if self.trained_on == 'text' else 'prose'} if each whole line "
            "is a document"
        )

    def _column_advice(self) -> str:
        if self.trained_on:
            return "the model was trained without --text, so save the documents one a line"
        return "name the text's column with --text COLUMN (without a header, column1, column2, ...)"


def _is_table(head: Block, columns: tuple[str, ...]) -> bool:
    first_line = head.text.lstrip().partition(b"\n")[0].decode(errors="replace")
    is_header, options = folded(first_line.strip(' "')) in map(folded, columns), head.file.options
    is_said = options.separator or options.header or {"csv", "tsv"} & head.file.suffixes
    return bool(is_header or is_said) or looks_like_table(head, frozenset(columns))


def _kind_of_numbers(head: Block) -> str | None:
    if {"ldac", "lda-c"} & head.file.suffixes:
        return "ldac"
    if "uci" in head.file.suffixes or re.search(r"(?i)(^|/)docword(\.[^/]*)?$", head.file.path):
        return "uci"
    lines = [line for line in head.text.split(b"\n", 500)[:500] if line.strip(b" \t,;")]
    lines = lines[:_SAMPLED_LINES]
    ldac = sum(bool(_LDAC_LINE.match(line)) for line in lines)
    numbers = sum(bool(_NUMBERS_LINE.fullmatch(line)) for line in lines)
    if 2 * max(ldac, numbers) >= max(len(lines), 1) or (ldac and len(lines) < 10):
        return "ldac" if ldac else "uci"
    return None


def _is_raw(head: Block) -> bool:
    """Say whether white space alone would leave punctuation, capitals or whole phrases in words."""
    tokens = head.text.decode(errors="replace").split()
    tokens = tokens[:: len(tokens) // _SAMPLED_TOKENS + 1]
    spellings = set(tokens)
    ends_clause = (len(it) > 1 and unicodedata.category(it[-1]) == "Po" for it in tokens)
    has_twin = (it != it.lower() and it.lower() in spellings for it in tokens)
    words = len(word_cells(cells_from(tokens))[1])
    is_unspaced = words > _MOST_WORDS_IN_A_TOKEN * len(tokens)
    return is_unspaced or sum(ends_clause) + sum(has_twin) > _RAW_SHARE * len(tokens)
