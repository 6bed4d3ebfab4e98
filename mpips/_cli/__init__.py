"""The ``mpips`` command."""

import atexit
import gc
import os
import signal
import sys
import traceback
from typing import NoReturn

import click

from mpips import __version__
from mpips._cli import launch
from mpips._cli.output import checked_stdout
from mpips._cli.registry import LazyGroup
from mpips._signals import StopSignals
from mpips.errors import InputError, ServerMemoryError
from mpips.training import _ranks as ranks

COMMANDS = {
    "train": "mpips._cli.train:train",
    "predict": "mpips._cli.answers:predict",
    "evaluate": "mpips._cli.answers:evaluate",
    "recommend": "mpips._cli.recommend:recommend",
    "similar": "mpips._cli.recommend:similar",
    "plot": "mpips._cli.plot:plot",
    "demo": "mpips._cli.demo:demo",
    "inspect": "mpips._cli.inspect:inspect",
    "export": "mpips._cli.export:export",
    "doctor": "mpips._cli.doctor:doctor",
    "guard": "mpips._cli.guard:guard",
}
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@click.group(
    cls=LazyGroup,
    lazy=COMMANDS,
    epilog="""\b
Example:
  mpiexec -n 4 mpips train linear train.csv --label income --test test.csv --out run1
  mpips predict run1 new.csv --keep customer_id

\b
Exit status: 0 success, 2 bad usage or input, 75 saved and stopped (run it again to resume).""",
)
@click.version_option(__version__, message="mpips %(version)s")
def cli() -> None:
    """A parameter server for HPC clusters. Run it alone, or under mpiexec or srun."""


def _spare_idle_work() -> None:
    """Make a short command shorter. The process is ours, so these settings may be global."""
    # OpenBLAS starts a thread for each core. By default each spins for long, in other ranks' way.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")
    # Arrow's own allocator takes huge pages for each size of buffer, which the system must clear.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imports make many objects and little garbage, and at the exit none of it needs collecting.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)


def main(
    commands: click.Group = cli, program: str = "mpips", model: type | None = None
) -> NoReturn:
    """Run the command in ``sys.argv`` and exit with its status. A script has its own ``model``."""
    if sys.argv[1:2] == ["train"]:
        StopSignals().until_exit()  # a warning during start-up must wait for the job
    _spare_idle_work()
    fault = None
    try:
        with checked_stdout():
            status = commands.main(prog_name=program, standalone_mode=False, obj=model)
    except click.exceptions.NoArgsIsHelpError as error:
        fault = error.format_message()
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else program
        fault = f"{error.format_message()}\nSee `{command} --help`."
    except ranks.AgreedError as error:
        launch.fail(f"mpips: {error}")
    except (InputError, ServerMemoryError, click.ClickException) as error:
        fault = str(error)
    except click.Abort:
        if ranks.is_first():
            click.echo("mpips: interrupted", err=True)
        launch.end_all(128 + signal.SIGINT)
    except Exception:
        traceback.print_exc()
        launch.end_all(1)
    # Every command ends here, so a rank that fails early meets the others where they next agree.
    if fault := ranks.first_fault(fault):
        launch.fail(fault if fault.startswith("Usage:") else f"mpips: {fault}")
    sys.exit(status if isinstance(status, int) else 0)
