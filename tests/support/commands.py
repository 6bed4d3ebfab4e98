"""Runs several ``mpips`` commands in one launch, since start-up takes longer than they do."""

import json
import sys

from launcher import run_python


def run_commands(commands, **where):
    """Run each list of arguments in turn; all must succeed."""
    listed = json.dumps([list(map(str, command)) for command in commands])
    return run_python(__file__, listed, **where)


def train(files, out, *flags, model="linear"):
    """Return the command that trains on the first of ``files`` and tests on the second."""
    return ["train", model, files[0], "--test", files[1], "--out", out, *flags]


def real(data, name):
    """Return the training and the test file of a real data set."""
    return [next(data.glob(f"*/{name}.{part}.*")) for part in ("train", "test")]


if __name__ == "__main__":
    from mpips._cli import cli

    for arguments in json.loads(sys.argv[1]):
        cli.main(arguments, standalone_mode=False)
