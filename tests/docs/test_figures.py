"""The figures stand on one page, agree with the results that are kept, and hide no miss."""

import importlib
import json

import pytest
from launcher import ROOT


@pytest.fixture
def publish(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("publish")


def test_the_tables_are_those_of_the_results(publish):
    for page, table in (publish.PAGE, publish.table_of), (publish.README, publish.headline_table):
        text = page.read_text()
        assert publish.SLOT.sub(table, text) == text, "run benchmarks/publish.py"


def test_no_other_page_has_figures(publish):
    pages = [page for page in ROOT.glob("docs/**/*.md") if "<!-- figures" in page.read_text()]
    assert pages == [publish.PAGE]


def test_every_missed_target_is_on_the_page(publish):
    named = {
        name for slot in publish.SLOT.finditer(publish.PAGE.read_text()) for name in slot[2].split()
    }
    for path in publish.KEPT.glob("*.json"):
        met = all(figure["met"] for figure in json.loads(path.read_text())["figures"])
        assert met or path.stem in named, f"{path.stem} needs a slot"


def test_a_table_says_what_was_measured_on_what(publish, tmp_path, monkeypatch):
    figures = [
        {"label": label, "value": 2.5, "unit": "s", "met": met, "at_most": limit}
        for label, met, limit in [("chosen", True, 3), ("minor", True, 3), ("slow", False, 2)]
    ]
    terms = {"version": "9.9", "cpu": "Z80", "cores": 4, "mpi": "mpich"}
    result = {"command": "python benchmarks/race.py", **terms, "figures": figures}
    (tmp_path / "race.json").write_text(json.dumps(result))
    monkeypatch.setattr(publish, "KEPT", tmp_path)
    monkeypatch.setitem(publish.SHOWN, "race", "chosen")

    page = publish.SLOT.sub(publish.table_of, "<!-- figures: race later -->\n<!-- end -->")

    assert page.splitlines()[3:-1] == [
        "| **`race.py`**: 9.9, Z80, 4 cores |",
        "| chosen | 2.5 s | ≤3 |",
        "| slow | 2.5 s | ≤2, **missed** |",
        "",
        "Not measured yet: `later`.",
    ]
