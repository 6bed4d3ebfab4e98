"""Starts programs on real MPI ranks, under a time limit. The benchmarks use it too."""

import contextlib
import functools
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SUPPORT = Path(__file__).resolve().parent
FIXTURES = SUPPORT.parent / "fixtures"
ROOT = SUPPORT.parents[1]

_RANK_VARIABLE = re.compile(rb"(?:^|\0)(?:PMI_RANK|OMPI_COMM_WORLD_RANK)=(\d+)")
_OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    # The same two settings, as Open MPI 4 names them.
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    # The test hosts share cores, which Open MPI cannot see.
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
_MPICH_LOOPBACK_TCP = {
    "MPIR_CVAR_CLIQUES_BY_BLOCK": "1",
    "MPIR_CVAR_CH4_NETMOD": "ofi",
    "FI_PROVIDER": "tcp",
    "FI_TCP_IFACE": "lo",
}


def search_path():
    """Return a PATH on which this interpreter's own programs come first."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])


@functools.cache
def mpiexec():
    """Return the launcher beside this interpreter, or else the one on PATH."""
    found = shutil.which("mpiexec", path=search_path())
    if found is None:
        raise FileNotFoundError("no mpiexec: install the mpich extra, or load an MPI module")
    return found


@functools.cache
def mpi_name():
    """Return "mpich", which stands for Intel MPI too, or "openmpi"."""
    version = subprocess.run([mpiexec(), "--version"], capture_output=True, text=True).stdout
    return "mpich" if "HYDRA" in version or "Intel" in version else "openmpi"


def environment(extra=None):
    """Return the environment of a launched program, which can import mpips and these helpers."""
    imports = [str(ROOT), str(SUPPORT), *filter(None, [os.environ.get("PYTHONPATH")])]
    settings = {
        "PATH": search_path(),
        "PYTHONPATH": os.pathsep.join(imports),
        "PYTHONFAULTHANDLER": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # or every rank of every launch compiles mpips anew
        **(_OPEN_MPI_SETTINGS if mpi_name() == "openmpi" else {}),
    }
    return os.environ | settings | {name: str(value) for name, value in (extra or {}).items()}


def launch_prefix(ranks, nodes=1):
    """Return the words that put a command on ``ranks`` ranks, dealt to the nodes in blocks."""
    if ranks is None:
        return []
    launch = [mpiexec(), "-n", str(ranks)]
    if nodes == 1:
        return launch
    if mpi_name() == "mpich":
        split = f"MPIR_CVAR_NUM_CLIQUES={nodes}" if nodes < ranks else "MPIR_CVAR_NOLOCAL=1"
        return ["env", split, *map("=".join, _MPICH_LOOPBACK_TCP.items()), *launch]
    slots = [len(range(node, ranks, nodes)) for node in range(nodes)]
    hosts = ",".join(f"node{node}:{count}" for node, count in enumerate(slots, 1))
    placement = ["--host", hosts, "--map-by", "slot:oversubscribe"]
    return [str(SUPPORT / "netns-hosts.sh"), str(nodes), *launch, *placement]


def end_jobs_on_sigterm():
    """Treat SIGTERM as Ctrl-C, so that open jobs are ended and not left running."""
    # A shell starts background commands with SIGINT ignored, which jobs would inherit.
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.default_int_handler)


def _descendants(pid):
    children = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(stat.parent.name))
    found = [pid]
    for parent in found:
        found += children.get(parent, [])
    return found[1:]


def _send(pid, signum):
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, signum)


class Job:
    """A running command. Leaving its ``with`` block ends whatever is left of it.

    ``ranks=None`` starts a lone process, with no launcher. ``env`` adds to the environment.
    """

    def __init__(self, command, *, ranks=None, nodes=1, env=None, cwd=None):
        self.command = [*launch_prefix(ranks, nodes), *map(str, command)]
        # Files, unlike pipes, never fill up and can be read while the job runs.
        self._folder = tempfile.TemporaryDirectory(prefix="mpips-job-")
        self._stdout, self._stderr = (Path(self._folder.name, name) for name in ("out", "err"))
        with self._stdout.open("wb") as stdout, self._stderr.open("wb") as stderr:
            self.process = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env=environment(env),
                cwd=cwd,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill()
        self._folder.cleanup()

    @property
    def stdout(self):
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    def rank_pids(self):
        """Return {world rank: process id} for the ranks that have started."""
        pids = {}
        for pid in _descendants(self.process.pid):
            with contextlib.suppress(OSError):
                if match := _RANK_VARIABLE.search(Path(f"/proc/{pid}/environ").read_bytes()):
                    pids.setdefault(int(match[1]), pid)
        return pids

    def wait_until(self, condition, timeout=60):
        """Return once ``condition()`` holds; fail if the job ends or the time runs out first."""
        deadline = time.monotonic() + timeout
        while True:
            ended = self.process.poll() is not None
            if condition():
                return
            if ended or time.monotonic() > deadline:
                raise AssertionError(self._report("never reached the awaited state"))
            time.sleep(0.01)

    def wait(self, timeout=120, status=0):
        """Return the ``CompletedProcess``; fail on a hang or another status (None allows any)."""
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            # Python's fault handler shows where each rank is stuck.
            for pid in self.rank_pids().values() or [self.process.pid]:
                _send(pid, signal.SIGABRT)
            time.sleep(0.5)
            self.kill()
            raise AssertionError(self._report(f"still ran after {timeout} s")) from None
        ended = self.process.returncode
        if status is not None and ended != status:
            raise AssertionError(self._report(f"ended with status {ended}, not {status}"))
        return subprocess.CompletedProcess(self.command, ended, self.stdout, self.stderr)

    def kill(self):
        if self.process.poll() is None:
            # Launchers give the ranks process groups of their own.
            for pid in [*_descendants(self.process.pid), self.process.pid]:
                _send(pid, signal.SIGKILL)
            self.process.wait()

    def _report(self, problem):
        return (
            f"{' '.join(self.command)}\n{problem}\n"
            f"--- stdout\n{self.stdout[-12_000:]}\n--- stderr\n{self.stderr[-12_000:]}"
        )


def run(command, *, timeout=120, status=0, **where):
    """Run a command to its end. ``where`` is as for ``Job``, the rest as for ``Job.wait``."""
    with Job(command, **where) as job:
        return job.wait(timeout, status)


def run_python(*arguments, **options):
    """Run ``python ARGUMENTS``: a script and its arguments, or "-c" and source text."""
    return run([sys.executable, *arguments], **options)


def run_mpips(*arguments, **options):
    """Run the ``mpips`` command."""
    return run_python("-m", "mpips", *arguments, **options)


def run_pytest(path, *arguments, ranks, timeout=300, env=None, **options):
    """Run the pytest-mpi tests at ``path`` on every rank; one rank's failure ends them all."""
    flags = ["--tb=short", "--color=no", "-p", "pytest_mpi", "-p", "no:cacheprovider"]
    # Or a rank that ends early removes folders in which the others are still working.
    flags += ["-o", f"tmp_path_retention_count={ranks or 1}"]
    with tempfile.TemporaryDirectory(prefix="mpips-ranks-") as scratch:
        settings = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "PYTEST_DEBUG_TEMPROOT": scratch}
        return run_python(
            # Without -s, what a rank prints before it aborts the job would be lost.
            *["-m", "mpi4py", "-m", "pytest", "-xqs", "--with-mpi", *flags],
            *[path, *arguments],
            ranks=ranks,
            timeout=timeout,
            env=settings | (env or {}),
            **options,
        )
