"""The examples in the README and the manual run and print what they show. Flags and links exist.

Output stands under its ``$`` command in a ``console`` fence, or in a ``text`` fence right after a
program or commands. A comment ``<!-- not run -->`` on the line before a fence exempts it.
"""

import gzip
import math
import random
import re
import sys

import click
import pytest
from launcher import ROOT, run

from mpips import _cli

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^(<!-- not run -->\n+)?```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"\n+```text\n(.*?)^```", re.MULTILINE | re.DOTALL)
DECIMAL = r"-?\d+\.\d+(?:e-?\d+)?"
SHELLS = ("sh", "bash", "console", "shell")
RUNNABLE = ("mpips ", "mpiexec ", "python jobs/")


def name_of(page):
    return str(page.relative_to(ROOT))


each_page = pytest.mark.parametrize("page", PAGES, ids=name_of)


def shell_lines(block):
    return [line.removeprefix("$ ") for line in block.replace("\\\n", " ").splitlines()]


def examples(page):
    """Yield the commands of each example, and the output that the page shows for them."""
    text = page.read_text()
    for fence in FENCE.finditer(text):
        exempt, language, block = fence.groups()
        shown = found[1] if (found := OUTPUT.match(text, fence.end())) else ""
        if exempt:
            continue
        if language == "python":
            yield [[sys.executable, "-c", block]], shown
        elif language == "console":
            for example in re.split(r"^\$ ", block.replace("\\\n", " "), flags=re.MULTILINE)[1:]:
                line, _, shown = example.partition("\n")
                yield [["bash", "-c", line]], shown
        elif language in SHELLS:
            lines = [line for line in shell_lines(block) if line.startswith(RUNNABLE)]
            if lines or shown:
                yield [["bash", "-c", line] for line in lines], shown


def agrees(shown, printed):
    """``...`` stands for any text, and numbers with decimals may be off by 1%, or by 0.005."""
    pieces = re.split(rf"(\.\.\.|{DECIMAL}|\s+)", shown.strip())
    pattern, numbers = "", []
    for piece in pieces:
        if re.fullmatch(DECIMAL, piece):
            pattern += r"(-?\d+\.?\d*(?:e-?\d+)?)"
            numbers.append(float(piece))
        else:
            pattern += ".*?" if piece == "..." else r"\s+" if piece.isspace() else re.escape(piece)
    return (found := re.fullmatch(pattern, printed.strip())) is not None and all(
        math.isclose(float(real), number, rel_tol=0.01, abs_tol=0.005)
        for real, number in zip(found.groups(), numbers, strict=True)
    )


def first_not_printed(shown, printed):
    """Return the first shown line that is not among the printed ones, in the same order."""
    remaining = iter(printed.splitlines())
    for line in shown.splitlines():
        if line.strip() not in ("", "...") and not any(agrees(line, real) for real in remaining):
            return line
    return None


@pytest.mark.parametrize(
    ("shown", "passes"),
    [
        ("run: epochs 3, ..., auc 0.92\n...\ndone", True),
        ("run: epochs 4, ..., auc 0.92", False),
        ("run: epochs 3, ..., auc 0.8", False),
        ("run: epochs 3, ..., AUC 0.92", False),
        ("run: epochs 3", False),
        ("done\nrun: ...", False),
    ],
)
def test_shown_output_may_differ_only_in_gaps_and_last_digits(shown, passes):
    printed = "reading\nrun: epochs 3, loss 0.3, auc 0.9213\ndone\n"
    assert (first_not_printed(shown, printed) is None) == passes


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
def test_the_examples_run_and_print_what_is_shown(page, folder):
    wrong = []
    for commands, shown in examples(page):
        runs = [run(command, cwd=folder) for command in commands]
        printed = "".join(done.stderr + done.stdout for done in runs)
        if line := first_not_printed(shown, printed):
            wrong.append(f"the page shows\n{line}\nbut the example printed\n{printed[-3000:]}")
    assert not wrong, "\n".join(wrong)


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
