"""Writes what many ranks have to say as one output, in the order of the ranks."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from mpips._files import writing
from mpips.data.tables.writing import write_csv
from mpips.training import _ranks as ranks

if TYPE_CHECKING:
    from mpi4py import MPI

_MESSAGE_BYTES = 1 << 20


def print_tables(columns: Sequence[str], tables: Iterable[Any], out: IO[bytes]) -> None:
    """Write a header and then each rank's Arrow tables, with tabs between cells. Collective."""

    def print_share(file: IO[bytes]) -> None:
        if ranks.is_first():
            file.write("\t".join(columns).encode() + b"\n")
        for table in tables:
            write_csv(table, file, header=False, delimiter="\t")

    if comm := ranks.world():
        print_in_turn(comm, print_share, out)
    else:
        print_share(out)


def print_in_turn(
    comm: MPI.Intracomm, print_share: Callable[[IO[bytes]], None], out: IO[bytes]
) -> None:
    """Each rank keeps its share's lines in a scratch file until the first is ready for them."""
    with ExitStack() as cleanup:

        def print_own() -> IO[bytes]:
            with writing(Path(tempfile.gettempdir())):
                file = cleanup.enter_context(_scratch_file()) if comm.rank else out
                print_share(file)
            return file

        file = ranks.on_all(print_own)
        if comm.rank == 0:
            for rank in range(1, comm.size):
                while text := comm.recv(source=rank):
                    out.write(text)
        else:
            file.seek(0)
            while text := file.read(_MESSAGE_BYTES):
                comm.ssend(text, dest=0)
            comm.ssend(b"", dest=0)


@contextmanager
def _scratch_file() -> Iterator[IO[bytes]]:
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        yield file
    finally:
        with suppress(OSError):  # on a full disk, closing fails like the write before it
            file.close()
