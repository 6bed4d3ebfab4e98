"""The manual names every public name and flag. A member of a class may have a docstring instead."""

import ast
import functools
import importlib
import inspect
import re
from itertools import pairwise

import click
import pytest
from launcher import ROOT

from mpips import _cli
from tests.docs.test_surface import MODULES, NOT_EXPORTED


def quoted_words(text):
    code = re.findall(r"```.*?```|``[^`]+``|`[^`]+`", text, re.DOTALL)
    return set(re.findall(r"--[\w-]+|\w+", " ".join(code)))


IN_MANUAL = quoted_words("".join(page.read_text() for page in ROOT.glob("docs/**/*.md")))


@functools.cache
def explained_members(kind):
    """Return the members with a docstring, and those that the class's own docstring quotes."""
    module = ast.parse(inspect.getsource(importlib.import_module(kind.__module__)))
    body = [s for c in module.body if getattr(c, "name", "") == kind.__name__ for s in c.body]
    found = quoted_words(kind.__doc__ or "")
    found |= {s.name for s in body if isinstance(s, ast.FunctionDef) and ast.get_docstring(s)}
    for statement, following in pairwise(body):
        if isinstance(statement, ast.Assign | ast.AnnAssign) and isinstance(following, ast.Expr):
            targets = getattr(statement, "targets", None) or [statement.target]
            found |= quoted_words(f"`{ast.unparse(targets[0])}`")
    return found


def undocumented_members(kind):
    ours = [base for base in kind.__mro__ if re.match(r"mpips(?!\._kernels)", base.__module__)]
    others = [base for base in kind.__mro__ if base not in ours]
    members = {name for base in ours for name in (*inspect.get_annotations(base), *vars(base))}
    for name in members - IN_MANUAL.union(*map(explained_members, ours), *map(dir, others)):
        member = getattr(kind, name, None)  # a library may have generated it, with a docstring
        if not name.startswith("_") and not (inspect.isfunction(member) and member.__doc__):
            yield f"{kind.__name__}.{name}"


def undocumented(*modules):
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            if name not in IN_MANUAL:
                yield f"{module.__name__}.{name}"
            if inspect.isclass(thing := getattr(module, name)):
                yield from undocumented_members(thing)


def undocumented_flags(command, words):
    if words.split()[-1] not in IN_MANUAL or not command.help:
        yield words
    for option in command.params:
        spellings = {*option.opts, *option.secondary_opts}
        if isinstance(option, click.Option) and not (option.help and spellings & IN_MANUAL):
            yield f"{words} {option.opts[0]}"
    context = click.Context(command)
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from undocumented_flags(command.get_command(context, name), f"{words} {name}")


def test_every_name_is_documented():
    missing = {*undocumented("mpips", *(f"mpips.{name}" for name in MODULES))}
    missing |= {name for kind in NOT_EXPORTED for name in undocumented_members(kind)}
    assert not missing, " ".join(sorted(missing))


@pytest.mark.torch
def test_so_are_those_for_pytorch():
    assert list(undocumented("mpips.torch")) == []


def test_every_command_and_flag_has_help_and_is_in_the_manual():
    missing = list(undocumented_flags(_cli.cli, "mpips"))
    assert not missing, ", ".join(missing)
