"""Runs several ``mpips`` commands in one launch, since start-up takes longer than they do."""

import json
import sys

from launcher import run_python


def run_commands(commands, **where):
    """Run each list of arguments in turn; all must succeed."""
    listed = json.dumps([list(map(str, command)) for command in commands])
    return run_python(__file__, listed, **where)


if __name__ == "__main__":
    from mpips._cli import cli

    for arguments in json.loads(sys.argv[1]):
        cli.main(arguments, standalone_mode=False)
