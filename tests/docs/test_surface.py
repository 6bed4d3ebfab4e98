"""The public names, signatures and flags are listed in surface.txt, so none changes unnoticed.

After changing them, run this file as a script to rewrite the list. A line may go only if users gain
by it, and then CHANGELOG.md gives the upgrade step.
"""

import importlib
import inspect
import re
from pathlib import Path

import click
import pytest

from mpips import _cli
from mpips._answers.model import Model
from mpips._checkpoint.model import SavedArray, SavedModel, SavedTable
from mpips._datasets.dataset import Dataset
from mpips._tables.shared import Handle

LIST = Path(__file__).with_name("surface.txt")
MODULES = "collectives consistency data errors filters initializers metrics optim".split()  # noqa: SIM905
MODULES += ["pooling", "sklearn", "training", "training.values"]
NOT_EXPORTED = Dataset, Handle, Model, SavedArray, SavedModel, SavedTable
# Users get these from mpips, and never make them.
RETURNED = {
    "Array",
    "Dataset",
    "Handle",
    "Model",
    "SavedArray",
    "SavedModel",
    "SavedTable",
    "Table",
    "Worker",
}


# These are made by mpips too, or their signatures are Python's own.
RETURNED |= {"Numbering", "Role", "Run", "Settings", "Source", "Stored", "Value"}


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    plain = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return re.sub(r"self(, )?| at 0x\w+", "", str(plain))


def described(name, thing):
    if inspect.isfunction(thing):
        yield name + signature(thing)
    elif not inspect.isclass(thing) or issubclass(thing, BaseException):
        yield name
    else:
        yield name if thing.__name__ in RETURNED else name + signature(thing)
        for base in thing.__mro__:
            if base.__module__.startswith("mpips"):
                for member, value in (inspect.get_annotations(base) | dict(vars(base))).items():
                    if not member.startswith("_"):
                        yield f"{name}.{member}" + (
                            signature(value) if inspect.isfunction(value) else ""
                        )


def names(*modules):
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))


def flags(command, words):
    context = click.Context(command)
    for parameter in command.params:
        choices = "|".join(getattr(parameter.type, "choices", ()))
        for flag in (*parameter.opts, *parameter.secondary_opts):
            yield f"{words} {flag} {choices}".strip()
    for name in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from flags(command.get_command(context, name), f"{words} {name}")


def surface():
    found = {*names("mpips", *(f"mpips.{name}" for name in MODULES)), *flags(_cli.cli, "mpips")}
    for kind in NOT_EXPORTED:
        found.update(described(kind.__name__, kind))
    return found


def promised(torch):
    return {
        line for line in LIST.read_text().splitlines() if line.startswith("mpips.torch") == torch
    }


def test_names_signatures_and_flags_are_those_promised():
    assert surface() == promised(torch=False)


@pytest.mark.torch
def test_so_are_those_for_pytorch():
    assert set(names("mpips.torch")) == promised(torch=True)


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in sorted({*surface(), *names("mpips.torch")})))
