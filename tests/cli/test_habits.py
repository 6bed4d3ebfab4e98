"""The commands around training, and how all of them treat their user."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import termios

import click
import numpy as np
import pytest
from click.testing import CliRunner
from launcher import ROOT, Job, environment, run, run_mpips, run_python
from planted import summary_of

import mpips
from mpips._cli import cli
from mpips.data import read

MPIPS = [sys.executable, "-m", "mpips"]


def all_commands(group=cli, path=()):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield [*path, name], command
        if isinstance(command, click.Group):
            yield from all_commands(command, (*path, name))


def test_every_command_has_help_with_an_example():
    for words, command in all_commands():
        text = CliRunner().invoke(cli, [*words, "--help"]).output
        assert f"mpips {' '.join(words)}" in text.partition("Example")[2], words
        assert all(param.help for param in command.params if isinstance(param, click.Option)), words


def test_version():
    assert run_mpips("--version").stdout == f"mpips {mpips.__version__}\n"


@pytest.mark.each_mpi
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train.svm", "--epoch", 3], "--epochs"),
        (["train.svm", "--test", "missing.svm"], "missing.svm does not exist"),
    ],
)
def test_a_mistake_is_printed_once_before_any_work(clicks, tmp_path, arguments, message):
    command = ["train", "linear", *arguments, "--out", tmp_path / "run"]
    done = run_mpips(*command, ranks=3, cwd=clicks, status=2)
    assert done.stderr.count(message) == 1
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "run").exists()


@pytest.fixture
def parse(monkeypatch, tmp_path):
    """Returns the settings that a config file and flags come to, or the refusal."""
    started = []
    monkeypatch.setattr(
        "mpips._cli.train.train_and_report", lambda plan: started.append(plan.settings)
    )

    def parse(text, *flags):
        (tmp_path / "job.toml").write_text(text)
        result = CliRunner().invoke(
            cli, ["train", "linear", "--config", f"{tmp_path}/job.toml", *flags]
        )
        return result.output if result.exit_code == 2 else started.pop()

    return parse


def test_flags_win_over_the_config_file(parse):
    text = """\ufeffdata = ["a", "b"]\r\nout = "run"\r\ntest = "t"\r\nl1 = 2\r\nepochs = 7
        no-bias = true\nbatch_size = 9\nconsistency = "ssp:3"\ntime-limit = 90\nservers = 2"""
    job = parse(text, "--epochs", "4")
    assert (job.data.paths.paths, job.test.paths.paths, job.epochs) == (("a", "b"), ("t",), 4)
    assert (job.consistency, job.time_limit, job.servers) == (mpips.SSP(3), 90, 2)
    assert (job.l1, job.bias, job.batch_size) == (2, False, 9)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("epoch = 3", "'epoch', which is no option"),
        ("epochs = 2.5", "--epochs"),
        ("epochs 3", "not TOML"),
        ("l1 = nan", "finite"),
        ("consistency = 'ssp'", "ssp:S"),
        ("server-memory = 'lots'", "8G"),
        ("key-start = 5\nkey-end = 5", "must be below"),
    ],
)
def test_bad_settings_are_named(parse, line, message):
    assert message in parse(line, "a.svm", "--out", "run")


def test_predict_and_evaluate_agree_with_numpy_and_need_no_mpi(trained, clicks, tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise ImportError('there is no MPI here')")
    folder, test = trained[0], clicks / "test.svm"
    lines = run_mpips("predict", folder, test, cwd=tmp_path).stdout
    (batch,), saved = read(test, batch_size=1000), mpips.load(folder)
    margins = (
        saved["weights"].pull(batch.keys).reshape(1000, -1).sum(1) + saved["bias"].pull([0])[0]
    )
    np.testing.assert_allclose(
        np.array(lines.split(), float), 1 / (1 + np.exp(-margins)), atol=1e-6
    )
    scores = json.loads(run_mpips("evaluate", folder, test, cwd=tmp_path).stdout)
    assert scores == pytest.approx(summary_of(folder)["test"])
    assert run_mpips("predict", folder, test, ranks=3).stdout == lines


def test_a_bad_line_in_one_ranks_share_ends_predict(trained, tmp_path):
    (tmp_path / "a.svm").write_text("1 1:1\n" * 99 + "1 x\n")
    done = run_mpips("predict", trained[0], tmp_path / "a.svm", ranks=3, status=2)
    assert done.stderr.count("line 100") == 1


def test_predict_into_head_is_quiet(trained, clicks):
    predict = shlex.join(map(str, [*MPIPS, "predict", trained[0], *[clicks / "train.svm"] * 9]))
    done = run(["bash", "-o", "pipefail", "-c", f"{predict} | head -1"])
    assert (len(done.stdout.splitlines()), done.stderr) == (1, "")


@pytest.mark.each_mpi
@pytest.mark.parametrize("ranks", [None, 3])
def test_ctrl_c_ends_the_job_without_tracebacks(clicks, tmp_path, ranks):
    command = [*MPIPS, "train", "linear", clicks / "train.svm", "--epochs", 10**6]
    with Job([*command, "--out", tmp_path], ranks=ranks) as job:
        job.wait_until(lambda: "mpips: epoch" in job.stderr)
        job.process.send_signal(signal.SIGINT)
        done = job.wait(timeout=20, status=None)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_terminal_gets_a_bar(clicks, tmp_path):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command = [*MPIPS, "train", "linear", *[clicks / "train.svm"] * 50, "--batch-size", "1"]
    with subprocess.Popen(
        ["timeout", "60", *command, "--out", tmp_path], stderr=theirs, env=environment()
    ) as process:
        os.close(theirs)
        shown = b""
        while b"\repoch 1" not in shown:
            shown += os.read(ours, 4096)  # fails once the process has ended
        process.terminate()
    os.close(ours)


def test_plot(trained, tmp_path):
    # A run that is still going has only its metrics, and a name is not a formula.
    (running := tmp_path / r"$\bad$").mkdir()
    (running / "metrics.jsonl").write_text('{"epoch":1,"rows_seen":9,"seconds":1,"loss":2}\n{"ep')
    run_mpips("plot", trained[0], running, "--out", tmp_path / "runs.svg")
    image = (tmp_path / "runs.svg").read_text()
    assert all(text in image for text in ("Keys per server", "Staleness", running.name))
    assert "no finished epoch" in run_mpips("plot", tmp_path, status=2).stderr


def test_demo_comes_close_to_the_planted_model(tmp_path):
    last = (
        run_mpips("demo", "--rows", 5000, ranks=2, cwd=tmp_path)
        .stdout.splitlines()[-1]
        .replace(";", "")
    )
    reached, best = (float(word) for word in last.split() if word[0].isdigit())
    assert 0.75 < best - 0.03 < reached < best
    assert not list(tmp_path.iterdir())


def test_example_programs(clicks, tmp_path):
    assert run_python(ROOT / "jobs/hello.py", ranks=3).stdout.count("3 pushed") == 3
    done = run_python(ROOT / "jobs/custom_model.py", clicks / "train.svm", tmp_path, ranks=2)
    first, _, last = (float(line.split()[2][:-1]) for line in done.stdout.splitlines())
    assert last < first
    assert len(mpips.load(tmp_path)["weights"]) > 1000


def test_answers_do_not_import_pandas(tmp_path):
    """Arrow does, at the first Python or NumPy value that it is given, and that is slow."""
    rows = [f"u{i % 7},i{i % 11},{i % 3},c{i % 3}" for i in range(100)]
    (tmp_path / "t.csv").write_text("\n".join(["user,item,rating,kind", *rows]))
    commands = [
        "train linear t.csv --label kind --epochs 1 --out classes",
        "train mf t.csv --epochs 1 --out mf",
        "predict classes t.csv --top 2 --keep user",
        "export classes classes.csv",
        "export mf mf.parquet",
        "export mf mf.vec",
        "similar mf --all",
        "recommend mf --exclude t.csv",
    ]
    program = (
        "import sys; from mpips._cli import cli\n"
        "for command in sys.argv[1:]:\n"
        "    cli.main(command.split(), standalone_mode=False)\n"
        "    assert 'pandas' not in sys.modules, command"
    )
    run_python("-c", program, *commands, cwd=tmp_path)
