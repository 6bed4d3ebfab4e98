"""LIBSVM's lines of ``LABEL INDEX:VALUE ...``."""

from typing import Any

from mpips._kernels.readers import parsers
from mpips.data.columns.batch import Batch
from mpips.data.files.blocks import Block, quote
from mpips.data.tables.format import LineFormat, Parser
from mpips.errors import InputError

_PROBLEMS = {
    "label": "the label {field} is not one finite number",
    "index": "{field} is not INDEX:VALUE with a whole index from 0 to 2^64 - 1",
    "value": "the value in {field} is not a finite 32-bit number with a decimal point",
    "count": "{field} is in one of the 13 integer columns but is not a whole number",
    "width": "there are {width} fields, not 40 (a label, 13 integers and 26 categories)",
}


class Libsvm(LineFormat):
    name = "libsvm"

    def __init__(self, exact: bool = False) -> None:
        self._exact = exact

    def parser(self, head: Block, name_keys: Any) -> tuple[Parser, int]:
        def parse(block: Block) -> Batch:
            parsed = parsers.parse_libsvm(block.text, block.tally.skip_bad_lines, self._exact)
            return batch_of(block, block.text, parsed, b"")

        return parse, 0


def batch_of(block: Block, text: bytes, parsed: "parsers._Parsed", separator: bytes) -> Batch:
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
