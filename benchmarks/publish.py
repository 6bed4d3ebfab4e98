"""Writes the saved results of the benchmarks into the manual, and its headlines into the README."""

import json
import re
import shutil
from collections import defaultdict
from pathlib import Path
from typing import Any

from harness import RESULTS, ROOT
from headlines import HEADLINES, ONE_CORE
from manual import DOCS, SLOT, published_ratios
from matplotlib.figure import Figure

STANDARD = ("label", "value", "unit", "met", "at_least", "at_most")


def results_of(name: str) -> dict[str, Any] | None:
    path = RESULTS / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else None


def amount(figure: dict[str, Any]) -> str:
    value = figure["value"] + 0  # turns -0.0 into 0.0
    digits = 3 if figure["unit"] else 4
    number = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.{digits}g}"
    return f"{number} {figure['unit']}".strip() + ("" if figure["met"] else ", **missed**")


def listed(figures: list[dict[str, Any]]) -> list[list[str]]:
    rows = [["Figure", "Measured", "Target", "Details"]]
    for figure in figures:
        bounds = {"≥": figure.get("at_least"), "≤": figure.get("at_most")}
        target = [f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None]
        details = [
            str(detail) if name == "of" else f"{name.replace('_', ' ')} {detail}"
            for name, detail in figure.items()
            if name not in STANDARD
        ]
        rows.append([figure["label"].strip(), amount(figure), *map(", ".join, (target, details))])
    return rows


def pivoted(figures: list[dict[str, Any]]) -> list[list[str]]:
    cells: dict[str, dict[str, str]] = defaultdict(dict)
    for figure in figures:
        row, column = figure["label"].rsplit(": ", 1)
        cells[row][column] = amount(figure)
    columns = list(dict.fromkeys(column for row in cells.values() for column in row))
    return [
        ["", *columns],
        *([name, *(row.get(c, "") for c in columns)] for name, row in cells.items()),
    ]


def markdown(header: list[str], *rows: list[str]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def filled(slot: re.Match[str]) -> str:
    opening, name, pivot, old, closing = slot.groups()
    if not (results := results_of(name)):
        if not old:
            print(f"the table {name!r} is still empty")
        return slot[0]
    table = markdown(*(pivoted if pivot else listed)(results["figures"]))
    _, path, *flags = results["command"].split()
    script = " ".join([Path(path).name, *flags])
    caption = (
        f"From `benchmarks/{script}`: {results['cores']} cores, {results['cpu']}, {results['mpi']}."
    )
    return f"{opening}{table}\n{caption}\n{closing}"


def speed_table(slot: re.Match[str]) -> str:
    rows = [["Work", "Data", "Peer", "Our speed over the peer's", "With one core"]]
    for headline in HEADLINES:
        ratios = headline.ratios(published_ratios(headline.script))
        if not ratios:
            print(f"the manual has no figure for the headline {headline.work!r}")
        cells = [
            [f"{ratio:.2g}" for label, ratio in ratios.items() if (ONE_CORE in label) == alone]
            for alone in (False, True)
        ]
        rows.append([headline.work, headline.data, headline.peer, *map(", ".join, cells)])
    return f"{slot[1]}{markdown(*rows)}{slot[5]}"


def draw_headlines(path: Path) -> None:
    ratios = {}
    for headline in HEADLINES:
        for label, ratio in headline.ratios(published_ratios(headline.script)).items():
            ratios[f"{label} ({headline.data}): {ratio:.2g}"] = ratio
    picture = Figure((11, 1 + 0.3 * len(ratios)), layout="constrained")
    axes = picture.subplots()
    axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1)
    axes.axvline(1, color="black")
    axes.set(xscale="log", xlabel="speed of mpips over the peer's", xlim=(0.3, 30))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.invert_yaxis()
    picture.savefig(path, dpi=90)


def main() -> None:
    for page in DOCS.rglob("*.md"):
        page.write_text(SLOT.sub(filled, page.read_text()))
    # These come from the manual, so that they agree with it when only some benchmarks have run.
    readme = ROOT / "README.md"
    readme.write_text(SLOT.sub(speed_table, readme.read_text()))
    draw_headlines(DOCS / "reference" / "peers.png")
    if (RESULTS / "staleness.png").exists():
        shutil.copy(RESULTS / "staleness.png", DOCS / "reference")


if __name__ == "__main__":
    main()
