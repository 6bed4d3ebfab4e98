"""Spelling ids and splitting lists in a graph, as ``spelling.pxd`` and ``Cells.split`` do."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Set
from functools import cache

import numpy as np

from mpips._kernels.readers import cells as kernel
from mpips._onnx.graph import Graph, Value
from mpips._onnx.rewriting import END, START, TRIMMING, Rule, anywhere, between, escaped, rewritten
from mpips.data.columns.ids import Spelling
from mpips.data.columns.unicode import plain

MISSING_WORDS = r"na|n/a|nan|null|\\n|#n/a|<na>|nat"
NO_VALUE = rf"(?i:|{MISSING_WORDS}|none|missing|unknown|\?|-|--|\.)"  # among numbers or times
_LONG_EXPONENT = r"-?\d(\.\d{1,63})?[eE]\+0?1[1-9]"  # such an id may have lost digits
_WHOLE_EXPONENT = "|".join(
    rf"-?\d(\.{digits}0{{0,{62 - n}}})?[eE]\+0{{0,{2 - n // 10}}}{n}"
    for n, digits in enumerate(
        ["0", *(rf"\d{{1,{n}}}" for n in range(1, 11)), *(rf"\d{{{n}}}" for n in range(11, 15))]
    )
)
_COMMON_MARKS = "\u00a0\u202f\ufeff\u2018\u2019\u201c\u201d\u2013\u2014"
_FULL_WIDTH = "\u3000" + "".join(map(chr, range(0xFF01, 0xFF5F)))
_FIRST_EAST_ASIAN = "\u2e80"


def spelled(
    graph: Graph, cells: Value, spelling: Spelling, version: int, alphabet: Set[str]
) -> tuple[Value, Value]:
    """Return flat ``cells`` as they are in keys' names, and which of them it cannot spell.

    ``alphabet`` has the characters of all names that are not ASCII.
    """
    numerals = _point_zero(r"(-|\d)\d*", "00?") if version == 1 else numeral_rules(spelling)
    is_amount = spelling.folds & kernel.AMOUNT
    numerals += [Rule(rf"{START}-?[1-9]\d*(,\d{{3}})+{END}", ",", "")] if is_amount else []
    cells = rewritten(graph, cells, _character_rules(alphabet), TRIMMING, numerals)
    unread = graph.matches(cells, _other_forms(version))
    if spelling.folds & kernel.POINT_ZERO:
        cells = _without_exponents(graph, cells, spelling.digits)
        unread = graph.Or(unread, graph.matches(cells, _LONG_EXPONENT))
    words = {}
    if is_amount:
        is_other = graph.Not(graph.matches(cells, r"-?\d+"))
        is_number = graph.matches(cells, r"(?i)[^a-z]*(\d|inf(inity)?|true|false)[^a-df-z]*")
        unread, words = graph.Or(unread, graph.And(is_other, is_number)), {NO_VALUE: ""}
    if version == 1:
        words = {f"(?i:{MISSING_WORDS})": "", "(?i:true)": "true", "(?i:false)": "false"}
    if spelling.folds & kernel.MISSING:
        words[f"(?i:{MISSING_WORDS})|None"] = ""
    if spelling.folds & kernel.TRUTH:
        words |= {"(?i:true)": "1", "(?i:false)": "0"}
    for pattern, word in words.items():
        cells = graph.Where(graph.matches(cells, pattern), word, cells)
    return cells, unread


def numeral_rules(spelling: Spelling) -> list[Rule]:
    digits, decimals, fraction = spelling.digits, spelling.decimals, r"(\.\d{1,63})?"
    if not digits:
        return _point_zero(r"-?\d{1,63}", "0{1,63}") if spelling.folds & kernel.POINT_ZERO else []
    whole, short = r"-?\d{1,63}", rf"\d{{1,{digits - 1}}}{fraction}"
    rules = [
        (r"-0{1,63}(\.0{1,63})?", "-", ""),
        (rf"-?0\d{{{digits},63}}{fraction}", "0", ""),
        (rf"{whole}\.\d{{{max(decimals, 1)},63}}0", "0" + END, END),
        (whole, END, ".0" + END) if decimals else (rf"{whole}\.0", ".0" + END, END),
        *[(short, START, START + "0"), ("-" + short, "-", "-0")] * (digits > 1),
        *[(rf"{whole}\.\d{{1,{decimals - 1}}}", END, "0" + END)] * (decimals > 1),
    ]
    return [Rule(START + pattern + END, old, new) for pattern, old, new in rules]


def items(graph: Graph, cells: Value, separator: str) -> tuple[Value, Value]:
    """Return a row of items for each cell, some of them empty; and which it cannot split."""
    blanks, inside = r"[ \t\x{a0}]*", {}
    for quote in "'\"":
        inside[quote] = rf"[\s,]*({quote}[^{quote}]*{quote}[\s,]*)*"
    inside[""] = r"""[^'"\[\]\x00-\x1f]*"""
    is_bracketed = graph.matches(cells, rf"{blanks}\[.*\]{blanks}")
    parts = [
        graph.split(graph.Where(is_bracketed, separator, graph.join(cells, separator)), separator)
    ]
    for quote, pattern in inside.items():
        chosen = graph.Where(graph.matches(cells, rf"{blanks}\[{pattern}\]{blanks}"), cells, "[ ]")
        if quote:
            parts.append(
                graph.Slice(graph.split(chosen, quote), [1], [np.iinfo(np.int64).max], [1], [2])
            )
        else:
            parts.append(
                graph.Flatten(graph.split(graph.split(between(graph, chosen, "[", "]"), ",")))
            )
    is_known = graph.matches(cells, rf"{blanks}\[({'|'.join(inside.values())})\]{blanks}")
    return graph.Concat(*parts, axis=1), graph.And(is_bracketed, graph.Not(is_known))


def _without_exponents(graph: Graph, cells: Value, digits: int) -> Value:
    """R writes the id 100000 as 1e+05, and NumPy with 18 decimals."""

    def step(body: Graph, current: Value) -> Value:
        applies = body.matches(current, _WHOLE_EXPONENT)
        numbers = body.cast(body.Where(applies, current, "0"), float)
        written = body.cast(body.cast(numbers, np.int64), str)
        if digits > 1:
            written = rewritten(body, written, numeral_rules(Spelling(digits=digits)))
        return body.Where(applies, written, current)

    return graph.repeat(cells, _WHOLE_EXPONENT, step)


def _point_zero(whole: str, zeros: str) -> list[Rule]:
    return [
        Rule(rf"{START}{whole}\.0{END}", ".0" + END, END),
        Rule(rf"{START}{whole}\.{zeros}{END}", "0" + END, END),
    ]


def _character_rules(alphabet: Set[str]) -> list[Rule]:
    """Each rule costs nodes, so there are none for forms that are far from the model's names."""
    is_east_asian = max(alphabet, default="") >= _FIRST_EAST_ASIAN
    rules = [anywhere(it, plain(it)) for it in _COMMON_MARKS + _FULL_WIDTH * is_east_asian]
    pairs = _composing_pairs()
    return rules + [anywhere(pairs[it], it) for it in sorted(alphabet & pairs.keys())]


@cache
def _decomposable() -> dict[str, str]:
    characters = map(chr, range(0xA0, 0x30000))
    return {it: parts for it in characters if (parts := unicodedata.decomposition(it))}


@cache
def _composing_pairs() -> dict[str, str]:
    """Return, for a letter such as é, the two characters that become it."""
    pairs = {
        character: "".join(chr(int(point, 16)) for point in parts.split())
        for character, parts in _decomposable().items()
        if re.fullmatch(r"\w+ \w+", parts)
    }
    return {it: pair for it, pair in pairs.items() if unicodedata.normalize("NFC", pair) == it}


@cache
def _other_forms(version: int) -> str:
    """Return a pattern for the text that mpips would rewrite further."""
    form = "NFKC" if version == 1 else "NFC"
    changed = [it for it in _decomposable() if plain(unicodedata.normalize(form, it)) != it]  # type: ignore[arg-type]
    firsts = defaultdict(list)
    for pair in _composing_pairs().values():
        firsts[pair[1]].append(pair[0])
    forms = [
        f"[{START}{END}{''.join(changed)}]",
        *(f"[{escaped(''.join(letters))}]{mark}" for mark, letters in firsts.items()),
        "[\u0300-\u036f]{2}",
        "[\u1100-\u1112][\u1161-\u1175]|[\uac00-\ud7a3][\u11a8-\u11c2]",  # Hangul, by its letters
    ]
    return f".*({'|'.join(forms)}).*"
