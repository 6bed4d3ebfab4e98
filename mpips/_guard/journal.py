"""What a job tells its guard, which launchers hide: they mask the status, and mix up its causes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import StrEnum
from pathlib import Path

from mpips._files.ownership import OWN_SUFFIX

VARIABLE = "MPIPS_GUARD_JOURNAL"


class Event(StrEnum):
    STARTED = "started"
    HAS_NO_FOLDER = "has-no-folder"
    PROGRESSED = "progressed"
    FINISHED = "finished"
    STOPPED = "stopped"
    TERMINATED = "terminated"
    """Stopped, and by SIGTERM."""
    REFUSED = "refused"


def tell_guard(event: Event) -> None:
    """Do nothing if there is no guard, or if this node cannot see its journal."""
    if path := os.environ.get(VARIABLE):
        with suppress(OSError), open(os.open(path, os.O_WRONLY | os.O_APPEND), "w") as journal:
            print(event, file=journal)


@contextmanager
def new_journal() -> Iterator[Path]:
    # Other nodes are likelier to see the current folder than this node's /tmp.
    folder = os.getcwd() if os.access(os.curdir, os.W_OK) else None
    with tempfile.NamedTemporaryFile(prefix=".guard-", suffix=OWN_SUFFIX, dir=folder) as file:
        yield Path(file.name)


def events_in(journal: Path) -> set[str]:
    """Return those of the program's last ``mpips.run``, and any run's progress."""
    text = journal.read_text()
    last_run = text[max(text.rfind(Event.STARTED), 0) :]
    return {*last_run.split(), *[Event.PROGRESSED] * (Event.PROGRESSED in text)}
