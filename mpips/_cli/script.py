"""``mpips.training.main``: the commands of a script that has a model of its own."""

import os
import sys
from typing import NoReturn

from mpips import _cli
from mpips._cli.registry import LazyGroup
from mpips._cli.train import command_for
from mpips._models.kinds import kind_of
from mpips.training import Model

_ANSWERS = ("predict", "evaluate", "plot", "inspect", "export")


def main(model: type[Model]) -> NoReturn:
    """Carry out ``train``, ``predict`` or another command in ``sys.argv``, and exit."""
    commands = LazyGroup(
        lazy={name: _cli.COMMANDS[name] for name in _ANSWERS},
        commands=[command_for(kind_of(model), "train")],
        help="Train this model, or use a trained one. Run it alone, or under mpiexec or srun.",
    )
    _cli.main(commands, f"python {os.path.basename(sys.argv[0])}", model)
