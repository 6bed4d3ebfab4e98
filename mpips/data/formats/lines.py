"""Formats with a row on each line and no more to settle: any text, LIBSVM's and Criteo's."""

from typing import Any

from mpips._kernels.readers import parsers
from mpips.data.columns.batch import Batch
from mpips.data.files.blocks import Block, quote
from mpips.data.tables.dialect import Hints, find_dialect
from mpips.data.tables.format import LineFormat, Parser
from mpips.errors import InputError

_CRITEO_NAMES = [*(f"i{n}" for n in range(1, 14)), *(f"c{n}" for n in range(1, 27))]
_PROBLEMS = {
    "label": "the label {field} is not one finite number",
    "index": "{field} is not INDEX:VALUE with a whole index from 0 to 2^64 - 1",
    "value": "the value in {field} is not a finite 32-bit number with a decimal point",
    "count": "{field} is in one of the 13 integer columns but is not a whole number",
    "width": "there are {width} fields, not 40 (a label, 13 integers and 26 categories)",
}


class Lines(LineFormat):
    name, labelled = "lines", False

    def parser(self, head: Block, name_keys: Any) -> Parser:
        return Block.lines, 0


class Libsvm(LineFormat):
    name, exact = "libsvm", False

    def parser(self, head: Block, name_keys: Any) -> Parser:
        def parse(block: Block) -> Batch:
            parsed = parsers.parse_libsvm(block.text, block.tally.skip_bad_lines, self.exact)
            return _batch_of(block, block.text, parsed, b"")

        return parse, 0


def names_criteo(cells: Any) -> bool:
    return set(map(str.lower, cells)) >= set(_CRITEO_NAMES)


class Criteo(LineFormat):
    """A label, 13 integers and 26 categories, which one kernel turns into keys."""

    name, hints = "criteo", Hints(is_header=names_criteo)

    def parser(self, head: Block, name_keys: Any) -> Parser:
        dialect = find_dialect(head, self.hints)
        if names_criteo(dialect.names) and [*map(str.lower, dialect.names[1:40])] != _CRITEO_NAMES:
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
            return _batch_of(block, text, parsed, known)

        return parse, dialect.lines_above


def _batch_of(block: Block, text: bytes, parsed: "parsers._Parsed", separator: bytes) -> Batch:
    """Return what a kernel made of a block's ``text``, and account for its bad lines."""
    arrays, skipped, fault, at = parsed

    def error() -> InputError:
        rest = text[at : text.index(b"\n", at)]
        field = quote(rest.split(separator or None, 1)[0] if rest.strip() else rest)
        width = text.count(separator, text.rfind(b"\n", 0, at) + 1, at + len(rest)) + 1
        problem = _PROBLEMS["width" if fault == "count" and width != 40 else str(fault)]
        return block.error(text.count(b"\n", 0, at), problem.format(field=field, width=width))

    block.tally.reject(skipped or bool(fault), error)
    return Batch(*arrays)
