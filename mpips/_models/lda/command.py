"""The options of ``mpips train lda``."""

from functools import partial
from typing import Any

import mpips
from mpips.filters import Quantize
from mpips.training import Model, Option, OptionError, Role, Settings, values

_steers = partial(Option, role=Role.STEERS)
# Beyond these the sampler's floats would overflow or vanish.
_PRIOR = values.number(lambda prior: 1e-9 <= prior <= 1e6, "from 1e-9 to 1e6")


def _stop_words_checksum(path: str) -> str:
    """Stands for the words, so that a resumed run notices other ones and not a move."""
    from mpips._models.lda.corpus import read_stop_words

    return f"a list with checksum {int(read_stop_words(path).sum()) >> 32:08x}"


class Lda(Model):
    """Find topics in documents: a table's column, lines of text, UCI bags of words or LDA-C.

    Raw text is split into words without case or punctuation; --format text splits at white space
    alone. An epoch is one Gibbs sweep, and there are 200 by default, under ssp:1.

    Example:
      mpiexec -n 4 mpips train lda messages.csv --text body --topics 30 --out run1
    """

    name = "lda"
    formats = ("prose", "table", "text", "uci", "ldac")
    unsupported = dict.fromkeys(
        ["admit_after", "max_rows", "expire_after", "storage", "continue_from"],
        "the counts of a topic model are exact sums over one corpus",
    ) | dict.fromkeys(
        ["batch_size", "valid", "valid_share", "patience", "min_gain", "min_epochs", "refit"],
        "a topic model sweeps over all documents, as often as --epochs and --tol say",
    )
    options = (
        Option(
            "text",
            values.COLUMN,
            "The column of the documents, which implies --format table. Several are joined.",
            repeats=True,
        ),
        Option(
            "stop_words",
            values.FILE._replace(record=_stop_words_checksum),
            "Leave out the words in this file.",
        ),
        Option(
            "min_documents",
            values.whole(1),
            "Leave out words that are in fewer documents.  [default: 2 for prose and tables]",
        ),
        Option(
            "max_share",
            values.number(lambda share: 0 < share <= 1, "above 0 and at most 1, such as 0.2"),
            "Leave out words that are in a larger share of the documents.  "
            "[default: from the data for prose and tables]",
        ),
        _steers(
            "vocab",
            values.FILE,
            "One word a line: names the ids of uci and ldac input, or limits the words of text.",
        ),
        Option("topics", values.whole(1, 32768, "K"), "Topics.", 20),
        Option("alpha", _PRIOR, "Prior of a document's topic.", 0.1),
        Option("beta", _PRIOR, "Prior of a topic's word.", 0.01),
        _steers(
            "likelihood_every",
            values.whole(1),
            "Sweeps between reports of the likelihood, each of which reads all counts once.",
            1,
        ),
        _steers(
            "clocks",
            values.whole(1, 10**6),
            "Clocks in a sweep.  [default: from the workers and their staleness]",
        ),
    )

    @classmethod
    def variant(cls, settings: Settings) -> type[Model]:
        if isinstance(settings.consistency, mpips.SoftSync):
            raise OptionError("softsync averages gradients, and LDA has none; use ssp:S or bsp")
        if any(isinstance(chosen, Quantize) for chosen in settings.filter):
            raise OptionError("LDA needs exact counts; leave out --filter fp16 or int8")
        if settings.text and settings.format not in (None, "table"):
            raise OptionError(f"--text reads a column of a table, not --format {settings.format}")
        if settings.format == "table" and not settings.text:
            raise OptionError("--format table needs --text COLUMN, the column of the documents")
        from mpips._models.lda.training import LdaTraining

        return LdaTraining

    @classmethod
    def upgrade(cls, given: dict[str, Any], chosen: dict[str, Any], state: dict[str, Any]) -> None:
        for gone in ("stop_words_file", "document_groups", "cache_rows"):
            given.pop(gone, None)
        state.setdefault("kept_share", 0.5)  # it was not recorded before 0.3.0
