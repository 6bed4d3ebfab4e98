"""Groups of commands that import only the one asked for."""

from pkgutil import resolve_name
from typing import Any

import click


class LazyGroup(click.Group):
    """A group whose commands are named by ``"module:attribute"``."""

    def __init__(self, *args: Any, lazy: dict[str, str], **kwargs: Any) -> None:
        settings = {"help_option_names": ["-h", "--help"], "show_default": True}
        super().__init__(*args, context_settings=settings | {"max_content_width": 100}, **kwargs)
        self._lazy = lazy

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *self._lazy]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        home = self._lazy.get(cmd_name)
        return resolve_name(home) if home else self.commands.get(cmd_name)
