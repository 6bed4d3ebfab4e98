"""``mpips train lda``."""

from typing import Any

import click

import mpips
from mpips._apps.job import Job
from mpips._cli import values
from mpips._cli.options import job_options
from mpips._cli.train import run_training

_TOPICS_SHOWN = 50


@click.command(
    epilog="\b\nExample:\n"
    "  mpiexec -n 4 mpips train lda docword.kos.txt.gz --vocab vocab.kos.txt --out run1"
)
@click.option(
    "--vocab",
    type=click.Path(exists=True, dir_okay=False),
    help="One word a line: names the ids of uci and ldac input, or limits the words of text.",
)
@click.option("--topics", type=click.IntRange(1, 32768), metavar="K", default=20, help="Topics.")
@click.option("--alpha", type=values.POSITIVE, default=0.1, help="Prior of a document's topic.")
@click.option("--beta", type=values.POSITIVE, default=0.01, help="Prior of a topic's word.")
@click.option(
    "--likelihood-every",
    type=click.IntRange(1),
    metavar="N",
    default=1,
    help="Sweeps between reports of the likelihood, each of which reads all counts once.",
)
@click.option(
    "--clocks",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="Clocks in a sweep.  [default: from the workers and their staleness]",
)
@job_options(epochs=200, test=False)
def lda(job: Job, topics: int, alpha: float, beta: float, **tuning: Any) -> None:
    """Find topics in documents: UCI bags of words, LDA-C, or text with one document a line.

    An epoch is one Gibbs sweep. Consistency is ssp:1 unless given.
    """
    from mpips._apps.lda import LDA, Settings

    for flag, prior in (("--alpha", alpha), ("--beta", beta)):
        if not 1e-9 <= prior <= 1e6:  # or the sampler's floats would overflow or vanish
            raise click.UsageError(f"{flag} must be from 1e-9 to 1e6, not {prior:g}.")
    if isinstance(job.consistency, mpips.SoftSync):
        raise click.UsageError("softsync averages gradients, and LDA has none; use ssp:S or bsp.")
    if job.admit_after > 1 or any(chosen._lossy for chosen in job.filters):
        raise click.UsageError(
            "LDA needs exact counts; leave out --admit-after and --filter fp16 or int8."
        )
    summary = run_training(job, LDA, Settings(topics, alpha, beta, **tuning))
    if summary is not None:
        for topic, words in enumerate(summary["top_words"][:_TOPICS_SHOWN]):
            shown = (word if word.isprintable() else ascii(word) for word in map(str, words))
            click.echo(f"topic {topic}: {' '.join(shown)}")
        if topics > _TOPICS_SHOWN:
            click.echo(f"all {topics} topics are in {job.out / 'summary.json'}")
