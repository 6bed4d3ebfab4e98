"""The options of ``mpips train``, each defined once for flags, config files and Python."""

from mpips.training._options import values
from mpips.training._options.command import Command, Plan
from mpips.training._options.common import (
    COLUMNS,
    ENDLESS,
    INIT_VECTORS,
    VALIDATION,
    job_options,
    refuse_endless,
)
from mpips.training._options.option import Option, OptionError

__all__ = [
    "COLUMNS",
    "ENDLESS",
    "INIT_VECTORS",
    "VALIDATION",
    "Command",
    "Option",
    "OptionError",
    "Plan",
    "job_options",
    "refuse_endless",
    "values",
]
