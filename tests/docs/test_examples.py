"""The examples in the README and the manual run, and their flags and links exist.

A comment ``<!-- not run -->`` on the line before a fence exempts it from running.
"""

import gzip
import random
import re
import sys

import click
import pytest
from launcher import ROOT, run

from mpips import _cli

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
SHELLS = ("sh", "bash", "console", "shell")


def name_of(page):
    return str(page.relative_to(ROOT))


each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def shell_lines(block):
    return [line.removeprefix("$ ") for line in block.replace("\\\n", " ").splitlines()]


def examples(page):
    for exempt, language, block in FENCE.findall(page.read_text()):
        if language == "python" and not exempt:
            yield [sys.executable, "-c", block]
        elif language in SHELLS and not exempt:
            for line in shell_lines(block):
                if line.startswith(("mpips ", "mpiexec ", "python jobs/")):
                    yield ["bash", "-c", line]


@pytest.fixture
def folder(data, tmp_path):
    """A folder with the files that the examples name."""
    for path in [*data.glob("*/*"), ROOT / "jobs"]:
        (tmp_path / path.name).symlink_to(path)
    with gzip.open(tmp_path / "adult.test.csv.gz", "rt") as people:
        rows = zip(["customer_id", *range(1001, 1021)], people, strict=False)
        lines = [f"{customer}, {row.rpartition(',')[0]}\n" for customer, row in rows]
    (tmp_path / "new.csv").write_text("".join(lines))
    (tmp_path / "logs").mkdir()
    draw = random.Random(0).randrange
    for day in range(2):
        with gzip.open(tmp_path / "logs" / f"day-{day}.gz", "wt") as log:
            for _ in range(1000):
                fields = [draw(2), *(draw(99) for _ in range(13))]
                print(*fields, *(f"{draw(99):08x}" for _ in range(26)), sep="\t", file=log)
    return tmp_path


@pytest.mark.slow
@pytest.mark.parametrize("page", [p for p in PAGES if any(examples(p))], ids=name_of)
def test_the_examples_run(page, folder):
    for command in examples(page):
        run(command, cwd=folder)


def flags_of(words):
    command = _cli.cli
    context = click.Context(command)
    while isinstance(command, click.Group) and words and not words[0].startswith("-"):
        command = command.get_command(context, words[0])
        assert command is not None, f"no command {words[0]!r}"
        words = words[1:]
    return {flag for p in command.get_params(context) for flag in [*p.opts, *p.secondary_opts]}


@each_page
def test_the_commands_and_flags_exist(page):
    blocks = [block for _, kind, block in FENCE.findall(page.read_text()) if kind in SHELLS]
    for line in shell_lines("\n".join(blocks)):
        if call := re.match(r"(?:(?:mpiexec|mpirun|srun) .*? )?mpips ([^|#>;&]*)", line):
            assert set(re.findall(r"--[\w-]+", call[1])) <= flags_of(call[1].split()), line


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_the_links_lead_to_files_and_headings(page):
    for name, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", FENCE.sub("", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_of(target), f"{name}#{anchor}"
