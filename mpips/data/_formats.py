"""The formats, and telling which one a file has."""

import re
from collections.abc import Callable
from typing import TypeAlias

from mpips.data._batch import Rows
from mpips.data._text import SKIP_ADVICE, Block

# Takes a block and whether to skip bad lines; gives the rows and the count of lines skipped.
Parser: TypeAlias = Callable[[Block, bool], tuple[Rows, int]]

# Rating tables whose ratings are not read, and need not be there: the input of a prediction.
UNRATED = "_unrated"
# Implicit feedback. The labels are counts, which are not negative, and are 1 if there are none.
PAIRS = "_pairs"
# Ratings whose batches keep the ids as they are written, as those of the two above do.
NAMED_RATINGS = "_named_ratings"
# Whether each format of rating tables reads the third column; None if it is there.
RATED = {"ratings": True, NAMED_RATINGS: True, UNRATED: False, PAIRS: None}


def _lines(head: Block) -> tuple[Parser, int]:
    def parse(block: Block, skip: bool) -> tuple[Rows, int]:
        try:
            return block.text.decode().split("\n")[:-1], 0
        except UnicodeDecodeError as error:
            if not skip:
                raise block.error(
                    block.text.count(b"\n", 0, error.start),
                    "the text is not UTF-8; save the file as UTF-8, or " + SKIP_ADVICE,
                ) from None
        lines = block.text.decode(errors="surrogateescape").split("\n")[:-1]
        good = [line for line in lines if not re.search("[\udc80-\udcff]", line)]
        return good, len(lines) - len(good)

    return parse, 0


FORMATS = {"lines": _lines}
