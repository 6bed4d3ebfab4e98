"""Replacing text within strings, for which ONNX has no operator."""

from collections.abc import Sequence
from typing import NamedTuple

from mpips._onnx.graph import Graph, Value

START, END = "\x02", "\x03"
"""They stand around a text while it is rewritten, so that a rule can name its ends."""


class Rule(NamedTuple):
    """In a text that matches ``pattern`` as a whole, the first ``old`` becomes ``new``."""

    pattern: str
    old: str
    new: str


def anywhere(old: str, new: str) -> Rule:
    return Rule(f".*{escaped(old)}.*", old, new)


def escaped(text: str) -> str:
    return "".join(it if it.isascii() and it.isalnum() else rf"\x{{{ord(it):x}}}" for it in text)


TRIMMING = [
    anywhere(old, new)
    for blank in " \t\u00a0"
    for old, new in ((START + blank, START), (blank + END, END))
]


def rewritten(graph: Graph, texts: Value, *stages: Sequence[Rule]) -> Value:
    """Apply each stage's rules to flat ``texts`` until none matches.

    A stage that no text needs costs one match, so rare rules are best kept apart from common ones.
    """
    texts = graph.join(START, texts, END)
    for rules in filter(None, stages):

        def step(body: Graph, current: Value, rules: Sequence[Rule] = rules) -> Value:
            for pattern, old, new in rules:
                applies = body.matches(current, pattern)
                parts = body.split(body.Where(applies, current, old), old, maxsplit=1)
                changed = body.join(body.column(parts, 0), new, body.column(parts, 1))
                current = body.Where(applies, changed, current)
            return current

        texts = graph.repeat(texts, "|".join(rule.pattern for rule in rules), step)
    return between(graph, texts, START, END)


def between(graph: Graph, texts: Value, start: str, end: str) -> Value:
    """Return what follows the first ``start`` up to the next ``end``. Every text has both."""
    rest = graph.column(graph.split(texts, start, maxsplit=1), 1)
    return graph.column(graph.split(rest, end, maxsplit=1), 0)
