"""Keeps new results in benchmarks/results, and writes the tables of the manual and the README.

A page asks for a table with ``<!-- figures: NAME... -->`` and ``<!-- end -->``. A benchmark that
has not run again keeps its last result, and each says on what it was measured.
"""

import json
import re
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib.figure
from harness import RESULTS, ROOT
from headlines import HEADLINES, Headline

KEPT = ROOT / "benchmarks" / "results"
PAGE = ROOT / "docs" / "reference" / "performance.md"
README = ROOT / "README.md"
SLOT = re.compile(r"(<!-- figures: ([\w -]+) -->\n).*?(<!-- end -->)", re.DOTALL)

# Of these benchmarks the page has only the figures that match, and those that missed their targets.
SHOWN = {
    "bounded": "fill",
    "checkpoint": " / ",
    "combining-traffic": "4 nodes.*(loss|bytes|messages)",
    "control_plane": "barrier",
    "crash": "kills|skipped",
    "daily": "pass in order|AUC",
    "darlin": "against",
    "deep-quality": "TCP: (AUC|log loss)$",
    "delay": "share",
    "dense": "'mpi'.*gloo$|1f1b",
    "ftrl": "against|loss",
    "growth": "pull|row|memory",
    "memory": "bytes",
    "named_columns": "mixed, CSV|Vowpal",
    "quality-graph": "filtered|fb15k.*4 workers",
    "quality-implicit": "TCP",
    "quality-lda": "kos.*ssp:1",
    "quality-linear": "(a9a|sms): log loss",
    "quality-workers": "click log",
    "recommend": "against|as timed",
    "requests_cost": "plain round trip",
    "scaling": "8 nodes.*worker",
    "serving": "dict|fm, two|difference in",
    "staleness": "BSP's time",
    "tables": "numpy.take|dim 1, pull|two workers.*dim 1",
    "traffic": "bytes|bsp",
}
# The labels of these have the form "row: column".
PIVOTED = {"strategies"}

Figure = dict[str, Any]
_NO_DETAILS = ("label", "value", "unit", "met", "at_least", "at_most")
_USUAL_RUNS = 5


def result_of(name: str) -> dict[str, Any] | None:
    path = KEPT / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def measured_on(result: dict[str, Any]) -> str:
    cores = "" if result["cores"] == 2 else f", {result['cores']} cores"
    mpi = "" if result["mpi"] == "mpich" else f", {result['mpi']}"
    return f"{result['version']}, {result['cpu']}{cores}{mpi}"


def source(result: dict[str, Any]) -> str:
    _, script, *flags = result["command"].split()
    return f"**`{' '.join([Path(script).name, *flags])}`**: {measured_on(result)}"


def amount(figure: Figure) -> str:
    value, unit = figure["value"] + 0, figure["unit"]  # turns -0.0 into 0.0
    number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.{3 if unit else 4}g}"
    return f"{number}\N{MULTIPLICATION SIGN}" if unit == "times" else f"{number} {unit}".strip()


def details(figure: Figure) -> str:
    found = [
        str(detail) if name == "of" else f"{name.replace('_', ' ')} {detail}"
        for name, detail in figure.items()
        if name not in _NO_DETAILS and (name, detail) != ("runs", _USUAL_RUNS)
    ]
    return f" ({', '.join(found).replace(' / ', '/')})" if found else ""


def target(figure: Figure) -> str:
    bounds = {"≥": figure.get("at_least"), "≤": figure.get("at_most")}
    limits = ", ".join(f"{sign}{bound:g}" for sign, bound in bounds.items() if bound is not None)
    return limits if figure["met"] else f"{limits}, **missed**"


def shown(name: str, figures: list[Figure]) -> list[Figure]:
    wanted = [figure for figure in figures if re.search(SHOWN.get(name, ""), figure["label"])]
    return [figure for figure in figures if figure in (wanted or figures) or not figure["met"]]


def markdown(header: list[str], *rows: list[str]) -> str:
    lines = [f"| {' | '.join(row)} |\n" for row in (header, *rows)]
    return "".join([lines[0], "|---" * len(header) + "|\n", *lines[1:]])


def listed(results: dict[str, dict[str, Any]]) -> str:
    rows = []
    for name, result in results.items():
        rows.append([source(result)])
        for figure in shown(name, result["figures"]):
            cells = figure["label"].strip(), amount(figure) + details(figure), target(figure)
            rows.append([cell for cell in cells if cell])
    return markdown(["Figure", "Measured", "Target"], *rows)


def pivoted(name: str, result: dict[str, Any]) -> str:
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for figure in shown(name, result["figures"]):
        row, column = figure["label"].rsplit(": ", 1)
        cells[row][column] = amount(figure) + ("" if figure["met"] else f" ({target(figure)})")
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    rows = ([label, *(row.get(column, "") for column in columns)] for label, row in cells.items())
    return markdown([source(result), *columns], *rows)


def table_of(slot: re.Match[str]) -> str:
    names = slot[2].split()
    results = {name: result for name in names if (result := result_of(name))}
    tables = [pivoted(name, results.pop(name)) for name in names if name in PIVOTED & {*results}]
    tables += [listed(results)] if results else []
    if missing := [f"`{name}`" for name in names if not result_of(name)]:
        tables.append(f"Not measured yet: {', '.join(missing)}.\n")
    return slot[1] + "\n".join(tables) + slot[3]


def find(headline: Headline, pattern: str) -> Figure:
    """Return the first figure that matches, or an empty one."""
    figures = (result_of(headline.benchmark) or {}).get("figures", [])
    return next((figure for figure in figures if re.search(pattern, figure["label"])), {})


def measured_headlines() -> list[Headline]:
    return [headline for headline in HEADLINES if find(headline, headline.speed)]


def headline_table(slot: re.Match[str]) -> str:
    rows, terms = [], {}
    for headline in measured_headlines():
        scores = headline.score
        if headline.quality:
            ours, theirs = re.findall(r"-?\d+\.\d+", find(headline, headline.quality)["of"])[:2]
            scores += f" {ours} ({theirs})"
        speed = f"{find(headline, headline.speed)['value']:.1f}\N{MULTIPLICATION SIGN}"
        rows.append([headline.work, headline.peer, speed, scores])
        without_commit = re.sub(r" at \w+", "", measured_on(result_of(headline.benchmark) or {}))
        terms[without_commit] = None
    table = markdown(["Work", "Peer", "Our speed", "Our quality (the peer's)"], *rows)
    return f"{slot[1]}{table}\nVersion and processor: {'; '.join(terms)}.\n{slot[3]}"


def draw_headlines(path: Path) -> None:
    ratios = {
        f"{each.work}: {each.peer}": find(each, each.speed)["value"]
        for each in measured_headlines()
    }
    picture = matplotlib.figure.Figure((9, 1 + 0.3 * len(ratios)), layout="constrained")
    axes = picture.subplots()
    axes.bar_label(axes.barh(list(ratios), list(ratios.values())), fmt="%.1f")
    axes.axvline(1, color="black")
    axes.set(xlabel="speed of mpips over the peer's")
    axes.invert_yaxis()
    picture.savefig(path, dpi=90)


def main() -> None:
    # Moved, so that a result that was since taken back in git does not return.
    for pattern, folder in ("*.json", KEPT), ("*.png", PAGE.parent):
        for path in list(RESULTS.glob(pattern)):
            shutil.move(path, folder / path.name)
    PAGE.write_text(SLOT.sub(table_of, PAGE.read_text()))
    README.write_text(SLOT.sub(headline_table, README.read_text()))
    draw_headlines(PAGE.with_name("peers.png"))
    for headline in set(HEADLINES).difference(measured_headlines()):
        print(f"the README lacks {headline.work!r}: no figure is like {headline.speed!r}")


if __name__ == "__main__":
    main()
