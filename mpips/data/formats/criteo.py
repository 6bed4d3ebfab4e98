"""Criteo's click logs: a label, 13 integers and 26 categories, which one kernel turns into keys."""

from typing import Any

from mpips._kernels.readers import parsers
from mpips.data.columns.batch import Batch
from mpips.data.files.blocks import Block
from mpips.data.formats.libsvm import batch_of
from mpips.data.tables.dialect import Hints, find_dialect
from mpips.data.tables.format import LineFormat, Parser

_NAMES = [*(f"i{n}" for n in range(1, 14)), *(f"c{n}" for n in range(1, 27))]


def names_criteo(cells: Any) -> bool:
    return set(map(str.lower, cells)) >= set(_NAMES)


class Criteo(LineFormat):
    name = "criteo"
    hints = Hints(is_header=names_criteo)

    def parser(self, head: Block, name_keys: Any) -> tuple[Parser, int]:
        dialect = find_dialect(head, self.hints)
        if names_criteo(dialect.names) and list(map(str.lower, dialect.names[1:40])) != _NAMES:
            problem = "the columns must be in the order label, I1-I13, C1-C26"
            raise head.error(dialect.lines_above - 1, problem)
        mark, header = dialect.mark.encode(), (dialect.header or "").encode()
        known = mark if mark in b",;" else b"\t"  # to the kernel

        def parse(block: Block) -> Batch:
            text = dialect.normalised(block.text)
            if header and (repeats := text.count(header + b"\n")):
                text = text.replace(header + b"\n", b"\n")
                block.tally.passed_over += repeats
            text = text if mark == known else text.replace(mark, known)
            parsed = parsers.parse_criteo(text, known[0], block.tally.skip_bad_lines)
            return batch_of(block, text, parsed, known)

        return parse, dialect.lines_above
