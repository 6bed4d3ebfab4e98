"""The shipped job scripts, on a real Slurm and under a plain mpiexec."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from counting_job import checked_counts, write_rows
from launcher import ROOT, SUPPORT, Job, environment, mpi_name, mpiexec, run

import mpips

ROWS = 2000
SRUN = f"srun --mpi={'pmi2' if mpi_name() == 'mpich' else 'pmix'} --kill-on-bad-exit"
ENDED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED"}


class SlurmJob:
    def __init__(self, slurm, log, *arguments, **variables):
        self.log, self._slurm, self._environment = log, slurm, environment(variables)
        self.id = self._call("sbatch", "--parsable", f"--output={log}", *arguments).strip()

    def _call(self, *command):
        words = list(map(str, [*self._slurm, *command]))
        return subprocess.check_output(
            words, env=self._environment, cwd=ROOT, text=True, timeout=30
        )

    @property
    def output(self):
        return self.log.read_text() if self.log.exists() else ""

    def field(self, name):
        return re.search(rf"\b{name}=(\S+)", self._call("scontrol", "show", "job", self.id))[1]

    def wait_until(self, condition):
        deadline = time.monotonic() + 90
        while True:
            ended = self.field("JobState") in ENDED
            if condition():
                return
            assert not ended and time.monotonic() < deadline, self.output
            time.sleep(0.1)

    def warn(self):
        """Send what --signal=B:USR1 sends."""
        self._call("scancel", "--batch", "--signal=USR1", self.id)

    def status(self):
        self.wait_until(lambda: self.field("JobState") in ENDED)
        return int(self.field("ExitCode").split(":")[0])


@pytest.fixture(scope="module")
def slurm():
    """The words that run a command beside a Slurm of the tests' own."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        script = SUPPORT / "slurm-local.sh"
        run([script, "start", folder], timeout=300)
        yield [script, "run", folder]
        run([script, "stop", folder])


@pytest.fixture
def submit(slurm, tmp_path):
    def submit(*arguments, **variables):
        return SlurmJob(slurm, tmp_path / f"{time.monotonic_ns()}.log", *arguments, **variables)

    return submit


def counting(folder):
    data = write_rows(folder.with_suffix(".svm"), ROWS)
    return ["python", SUPPORT / "counting_job.py", data, folder]


@pytest.mark.slurm
def test_hello_and_doctor_under_both_launchers(submit, tmp_path):
    jobs = [submit("jobs/hello.sbatch"), submit("jobs/hello.sbatch", LAUNCH=SRUN)]
    for job in jobs:
        assert job.status() == 0 and "hello" in job.output.lower(), job.output
    doctor = submit("--ntasks=2", f"--wrap={SRUN} mpips doctor --out {tmp_path}")
    assert doctor.status() == 0 and "2 ranks" in doctor.output, doctor.output


@pytest.mark.slurm
def test_srun_without_its_mpi_flag_stops_before_writing(submit, tmp_path):
    data, folder = write_rows(tmp_path / "rows.svm", 10), tmp_path / "run"
    train = submit("jobs/linear.sbatch", data, "--out", folder, LAUNCH="srun")
    doctor = submit("--ntasks=2", "--wrap=srun mpips doctor")
    # Open MPI 4 aborts as it starts, with a status of its own.
    status = 1 if re.search(r"\) 4\.", run([mpiexec(), "--version"]).stdout) else 2
    for job in train, doctor:
        assert job.status() == status and "--mpi=" in job.output, job.output
    assert not folder.exists()


@pytest.mark.slurm
def test_a_warned_job_requeues_itself_and_counts_each_row_once(submit, tmp_path):
    jobs = {}
    for name, launch in ("mpiexec", ""), ("srun", SRUN):
        folder = tmp_path / name
        command = [*counting(folder), 6, "--pause", 0.02]
        jobs[folder] = submit("--ntasks=2", "jobs/requeue.sbatch", folder, *command, LAUNCH=launch)
    for job in jobs.values():
        job.wait_until(lambda job=job: "started" in job.output)
        job.warn()
    for folder, job in jobs.items():
        assert job.status() == 0 and job.field("Restarts") == "1", job.output
        first, second = map(int, re.findall(r"started at clock (\d+)", job.output))
        assert first == 0 < second
        assert (checked_counts(folder, ROWS) == 6).all() and not (folder / "resume").exists()


@pytest.mark.slurm
def test_a_preempted_job_saves_in_its_grace_period(submit, tmp_path):
    jobs = {}
    for partition in "debug", "pair":
        folder = tmp_path / partition
        # A step outlasts the second or two that Open MPI gives its ranks after a SIGTERM.
        command = [*counting(folder), 100, "--pause", 5]
        script = [f"--partition={partition}", "--ntasks=2", "jobs/requeue.sbatch", folder]
        jobs[folder] = submit(*script, *command, MAX_REQUEUES=0)
    for job in jobs.values():
        job.wait_until(lambda job=job: "started" in job.output)
    urgent = submit("--partition=urgent", "--nodes=3", "--exclusive", "--wrap=true")
    for folder, job in jobs.items():
        assert job.status() == 75 and (folder / "resume").exists(), job.output
        assert checked_counts(folder, ROWS).any()
    assert urgent.status() == 0


@pytest.mark.slurm
def test_a_command_typed_in_an_interactive_shell_runs_alone(slurm, tmp_path):
    (tmp_path / "rows.svm").write_text("1 1:1\n0 2:1\n")
    (tmp_path / "size.py").write_text(
        "import mpips, sys\nmpips.run(lambda ps: print(f'{sys.argv[1]} has {ps.size}'))"
    )
    typed = f"""mpips train linear rows.svm --out run; echo train gave $?
        python size.py lone
        {SRUN} --overlap python size.py launched </dev/null
        exit
    """
    # With the flag for MPI, the shell also holds the variables of a rank that is one of two.
    shell = f"{SRUN.rpartition(' ')[0]} --ntasks=2 --pty bash --norc"
    in_terminal = [*slurm, "script", "--quiet", "--command", shell, "/dev/null"]
    shown = subprocess.check_output(
        in_terminal, input=typed, text=True, timeout=90, cwd=tmp_path, env=environment()
    )
    for line in "train gave 0", "lone has 1", "launched has 2":
        assert line in shown, shown


@pytest.mark.slurm
def test_a_job_saves_before_slurms_limit_and_requeues_are_bounded(submit, tmp_path):
    program = f"""
import time, mpips
def work(ps):
    while True:
        time.sleep(0.01)
        ps.clock()
mpips.run(work, checkpoint_dir={str(tmp_path / "run")!r}, time_margin=297)
"""
    script = ["--ntasks=2", "--time=5", "jobs/requeue.sbatch"]
    job = submit(*script, tmp_path / "run", "python", "-c", program, MAX_REQUEUES=0)
    assert job.status() == 75 and "not finished after 0 requeues" in job.output, job.output
    assert (tmp_path / "run" / "resume").exists()
    failing = submit(*script, tmp_path / "run", "mpips", "train", "--typo")
    assert failing.status() == 2 and failing.field("Restarts") == "0", failing.output


@pytest.mark.slurm
@pytest.mark.parametrize("application", ["linear", "lda", "mf", "graph"])
def test_an_application_resumes_on_fewer_ranks(application, submit, tmp_path):
    pairs = np.random.default_rng(0).integers(50, size=(ROWS, 2))
    name, line = {
        "linear": ("data.svm", lambda a, b: f"{a % 2} {a}:1 {50 + b}:1"),
        "lda": ("data.ldac", lambda a, b: f"2 {a}:1 {50 + b}:3"),
        "mf": ("data.csv", lambda a, b: f"{a},{b},{1 + a % 5}"),
        "graph": ("data.tsv", lambda a, b: f"n{a}\tn{b}"),
    }[application]
    (tmp_path / name).write_text("".join(f"{line(a, b)}\n" for a, b in pairs))
    folder = tmp_path / "run"
    script = [f"jobs/{application}.sbatch", tmp_path / name, "--out", folder, "--epochs"]
    metrics = folder / "metrics.jsonl"

    first = submit("--ntasks=3", *script, 10**6, LAUNCH=SRUN)
    first.wait_until(lambda: metrics.exists() and metrics.stat().st_size)
    first.warn()
    assert first.status() == 75 and (folder / "resume").exists(), first.output
    epochs = mpips.load(folder).states[0]["run"]["epochs_done"] + 2
    second = submit("--ntasks=2", *script, epochs)
    assert second.status() == 0, second.output
    assert json.loads((folder / "summary.json").read_text())["rows_seen"] == epochs * ROWS


@pytest.mark.each_mpi
@pytest.mark.parametrize("whole_job", [False, True])
def test_the_mpirun_script_takes_a_host_file_and_passes_on_a_warning(whole_job, tmp_path):
    hosts = Path(tmp_path, "hosts")
    hosts.write_text("localhost:2\n" if mpi_name() == "mpich" else "localhost slots=2\n")
    command = [ROOT / "jobs" / "mpirun.sh", hosts, 2, sys.executable]
    command += [*counting(tmp_path / "run")[1:], 10**9, "--pause", 3 if whole_job else 0]
    with Job(command) as job:
        job.wait_until(lambda: "started" in job.stdout)
        if whole_job:  # as scancel does
            for pid in job.rank_pids().values():
                os.kill(pid, signal.SIGTERM)
            os.killpg(job.process.pid, signal.SIGTERM)
        else:
            job.process.send_signal(signal.SIGUSR1)
        job.wait(status=75)
    assert len(mpips.load(tmp_path / "run").states) == 2
    checked_counts(tmp_path / "run", ROWS)


@pytest.mark.slurm
@pytest.mark.parametrize("launch", ["", SRUN], ids=["mpiexec", "srun"])
def test_a_job_goes_on_without_a_node_that_fails(launch, slurm, submit, tmp_path):
    folder = tmp_path / "run"
    script = ["--partition=pair", "--ntasks=2", "jobs/requeue.sbatch", folder]
    job = submit(*script, *counting(folder), 10**9, "--every", 0.2, LAUNCH=launch, MAX_REQUEUES=0)
    job.wait_until((folder / "latest").exists)
    try:
        run([*slurm, "scontrol", "update", "NodeName=right", "State=down", "Reason=test"])
        job.wait_until(lambda: job.output.count("started") == 2)
    finally:
        run([*slurm, "scontrol", "update", "NodeName=right", "State=resume"], status=None)
    job.warn()
    assert job.status() == 75 and job.field("Restarts") == "0", job.output
    assert len(mpips.load(folder).states) == 1 and checked_counts(folder, ROWS).any()


ASKS_FOR_MEMORY = "python -c 'import mpips; mpips.run(id, server_memory=\"{}M\")'; echo gave $?"


@pytest.mark.slurm
def test_variables_from_the_submitting_job_count_for_nothing(submit):
    step = {"SLURM_STEP_NUM_TASKS": 4, "SLURM_STEP_ID": 0, "PMI_RANK": 3, "PMI_FD": 9}
    script = "; ".join(map(ASKS_FOR_MEMORY.format, (150, 250)))
    flags = ["--cpus-per-task=2", "--mem-per-cpu=100", f"--wrap={script}"]
    job = submit(*flags, SLURM_MEM_PER_NODE=64, **step)
    assert job.status() == 0 and re.findall(r"gave (\d+)", job.output) == ["0", "1"], job.output
    assert "allows the node 200M" in job.output


@pytest.mark.slurm
def test_each_component_of_a_heterogeneous_job_has_its_own_memory(submit):
    asks = ASKS_FOR_MEMORY.format(150)
    script = f"{asks}; srun --het-group=1 --mpi=none {asks}"
    job = submit(f"--wrap={script}", "--mem=100", ":", "--partition=pair", "--mem=200")
    assert job.status() == 0 and re.findall(r"gave (\d+)", job.output) == ["1", "0"], job.output
    assert "allows the node 100M" in job.output and "cannot say" not in job.output
