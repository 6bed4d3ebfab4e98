"""Any text, as a list of its lines."""

from typing import Any

from mpips.data.files.blocks import Block
from mpips.data.tables.format import LineFormat, Parser


class Lines(LineFormat):
    name = "lines"
    labelled = False

    def parser(self, head: Block, name_keys: Any) -> tuple[Parser, int]:
        return lambda block: block.text.decode().split("\n")[:-1], 0
