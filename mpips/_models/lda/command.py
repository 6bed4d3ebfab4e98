"""The options of ``mpips train lda``."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import mpips
from mpips.training._application import Metrics
from mpips.training._job import Job
from mpips.training._options import (
    ENDLESS,
    Command,
    Option,
    OptionError,
    Plan,
    job_options,
    refuse_endless,
    values,
)

_TOPICS_SHOWN = 50
# Beyond these the sampler's floats would overflow or vanish.
_PRIOR = values.number(lambda prior: 1e-9 <= prior <= 1e6, "from 1e-9 to 1e6")


def _plan(job: Job, **settings: Any) -> Plan:
    from mpips._models.lda import LDA, Settings
    from mpips._models.lda.word_filter import describe_stop_words

    if isinstance(job.consistency, mpips.SoftSync):
        raise OptionError("softsync averages gradients, and LDA has none; use ssp:S or bsp")
    refuse_endless(job, "the counts of a topic model are exact sums over one corpus")
    if job.admit_after > 1 or any(chosen._lossy for chosen in job.filters):
        raise OptionError(
            "LDA needs exact counts; leave out --admit-after and --filter fp16 or int8"
        )
    if settings["text"]:
        if job.data.format not in (None, "table"):
            raise OptionError(f"--text reads a column of a table, not --format {job.data.format}")
        job = replace(job, data=replace(job.data, format="table"))
    elif job.data.format == "table":
        raise OptionError("--format table needs --text COLUMN, the column of the documents")
    if path := settings["stop_words"]:
        settings |= {"stop_words": describe_stop_words(path), "stop_words_file": path}
    return Plan(job, LDA, Settings(**settings))


def _report(job: Job, summary: Metrics) -> Iterator[str]:
    from mpips.training._leaders import printable

    topics = summary["top_words"]
    for topic, words in enumerate(topics[:_TOPICS_SHOWN]):
        yield f"topic {topic}: {' '.join(map(printable, words))}"
    if len(topics) > _TOPICS_SHOWN:
        yield f"all {len(topics)} topics are in {job.out / 'summary.json'}"


COMMAND = Command(
    name="lda",
    help="""Find topics in documents: a table's column, lines of text, UCI bags of words or LDA-C.

    Give --format prose for raw text with one document a line; text is split at white space alone.
    An epoch is one Gibbs sweep, and there are 200 by default.""",
    example="mpiexec -n 4 mpips train lda messages.csv --text body --topics 30 --out run1",
    formats=("prose", "table", "text", "uci", "ldac"),
    options=(
        Option(
            "text",
            values.COLUMN,
            "The column of the documents, which implies --format table. Several are joined.",
            repeats=True,
        ),
        Option("stop_words", values.FILE, "Leave out the words in this file."),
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
        Option(
            "vocab",
            values.FILE,
            "One word a line: names the ids of uci and ldac input, or limits the words of text.",
        ),
        Option("topics", values.whole(1, 32768, "K"), "Topics.", 20),
        Option("alpha", _PRIOR, "Prior of a document's topic.", 0.1),
        Option("beta", _PRIOR, "Prior of a topic's word.", 0.01),
        Option(
            "likelihood_every",
            values.whole(1),
            "Sweeps between reports of the likelihood, each of which reads all counts once.",
            1,
        ),
        Option(
            "clocks",
            values.whole(1, 10**6),
            "Clocks in a sweep.  [default: from the workers and their staleness]",
        ),
        *job_options(
            **{name: {"hidden": True} for name in ENDLESS},
            test={"help": "Held-out documents to score every 20 sweeps and at the end."},
            consistency={"help": "asp, ssp:S, bsp or bsp:LAG.  [default: ssp:1]"},
            filter={"help": "Shrink traffic between nodes: keys or compress; may be repeated."},
            admit_after={"hidden": True},
        ),
    ),
    plan=_plan,
    report=_report,
)
