"""Values of the flags that only the command line has."""

from pathlib import Path
from typing import Any

import click

from mpips.training import values


class Parsed(click.ParamType):
    """Lets click read a kind of value that ``mpips train`` defines."""

    def __init__(self, value: values.Value) -> None:
        self.name, self._parse = value.metavar, value.parse

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return self.name

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


SECONDS = Parsed(values.SECONDS)
SERVERS = Parsed(values.SERVERS)
RUN_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
