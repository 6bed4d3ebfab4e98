"""``--config``: a TOML file of a command's flags."""

import tomllib
from pathlib import Path

import click


def read_config(ctx: click.Context, param: click.Parameter, path: Path | None) -> None:
    """Make the settings in a TOML file the command's defaults."""
    if path is None:
        return
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise click.BadParameter(f"{path} is not TOML: {error}") from None
    by_flag = {
        flag.lstrip("-"): option
        for option in ctx.command.params
        for flag in (*option.opts, *option.secondary_opts)
        if option is not param
    }
    ctx.default_map = {}
    for name, value in settings.items():
        flag = name.lower().replace("_", "-")
        if (option := by_flag.get(flag)) is None or isinstance(value, dict):
            raise click.BadParameter(
                f"{path} sets {name!r}, which is no option of `{ctx.command_path}`; "
                "write one `flag = value` a line, with no [sections]"
            )
        # As text, a value is checked as on the command line: 2.5 epochs are not rounded.
        texts = [str(item) for item in (value if isinstance(value, list) else [value])]
        if option.multiple or option.nargs == -1:
            value = texts
        elif isinstance(value, list):
            raise click.BadParameter(f"{path} gives {name!r} a list; it takes one value")
        elif f"--{flag}" in option.secondary_opts:
            value = not click.BOOL.convert(texts[0], option, ctx)
        else:
            value = texts[0]
        ctx.default_map[str(option.name)] = value
