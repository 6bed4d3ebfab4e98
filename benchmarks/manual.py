"""Finds the tables of figures in the manual, and reads their ratios back.

A page asks for a table with ``<!-- figures: NAME -->`` and ``<!-- end -->``. With ``pivot`` after
the name, labels of the form "row: column" are laid out that way.
"""

import re

from harness import ROOT

DOCS = ROOT / "docs"
SLOT = re.compile(r"(<!-- figures: ([\w-]+)( pivot)? -->\n)(.*?)(<!-- end -->)", re.DOTALL)
_RATIO = re.compile(r"^\| (.*?) \| ([\d.]+) times", re.MULTILINE)


def published_ratios(name: str) -> dict[str, float]:
    """Return the ratios of the table ``name``, by their labels."""
    slots = (slot for page in DOCS.rglob("*.md") for slot in SLOT.finditer(page.read_text()))
    rows = (row for slot in slots if slot[2] == name for row in _RATIO.findall(slot[4]))
    return {label: float(ratio) for label, ratio in rows}
