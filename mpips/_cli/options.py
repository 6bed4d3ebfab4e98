"""Turns the definition of an option into a flag."""

import click

from mpips.training import Option, values


def parameter_for(option: Option, hidden: bool = False) -> click.Parameter:
    """Return a flag that collects what is typed, or None. ``Option.parse`` makes sense of it."""
    if option.name == "data":
        return click.Argument([option.name], nargs=-1, metavar="DATA...")
    flags, help = [option.flag, *["-q"] * (option.name == "quiet")], option.help
    if option.negatable:
        flags = [f"{option.flag}/--no-{option.flag[2:]}"]
        help += "  [default: on]" if option.default else ""
    if option.value is values.SWITCH:
        return click.Option(flags, is_flag=True, default=None, help=help, hidden=hidden)
    choices = option.value.choices
    return click.Option(
        flags,
        type=click.Choice(choices, case_sensitive=False) if choices else str,
        metavar=option.value.metavar,
        multiple=option.repeats,
        help=help if option.default is None else f"{help}  [default: {option.default}]",
        hidden=hidden,
    )
