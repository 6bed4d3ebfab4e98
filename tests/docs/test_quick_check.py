"""`make bench-quick` fails when it should. The ratios here are given, and nothing is timed."""

import importlib

import pytest
from launcher import ROOT

SCRIPT = """
import sys
from harness import Report

report = Report("race")
report.ratio("a race: against a peer", float(sys.argv[1]), 1, at_least=100)
report.figure("a loss", 0.1)
report.finish()
"""
LABEL = "a race: against a peer"


@pytest.fixture
def quick(monkeypatch, tmp_path):
    """The check, with a baseline of 5 for this processor and of 50 for another."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    quick = importlib.import_module("quick")
    monkeypatch.setattr(quick, "BASELINES", tmp_path / "baselines.json")
    quick.BASELINES.write_text("{}")
    for processor, ratio in ("another", 50), ("this", 5):
        monkeypatch.setattr(quick, "processor", lambda name=processor: name)
        quick.record([form(quick)], lambda _, ratio=ratio: {LABEL: ratio})
    return quick


def form(quick, flags=""):
    return quick.ShortForm("race", flags)


def check(quick, *ratios):
    runs = iter(ratios)
    quick.check([form(quick)], lambda _: {LABEL: next(runs)})


@pytest.mark.parametrize("ratios", [[4.1], [9], [3, 4.5, 4.2]])
def test_a_small_fall_or_one_slow_run_passes(quick, ratios, capsys):
    check(quick, *ratios)
    assert f"{ratios[-1]:g}, baseline 5" in capsys.readouterr().out


@pytest.mark.parametrize("ratios", [[4, 4, 4], [3.9, 9, 3.9]])
def test_a_fall_by_a_fifth_fails(quick, ratios):
    with pytest.raises(SystemExit, match=f"fallen by a fifth: {LABEL}"):
        check(quick, *ratios)


def test_a_ratio_with_no_baseline_fails(quick):
    with pytest.raises(SystemExit, match="no ratio 'a new race' for 'this'"):
        quick.check([form(quick)], lambda _: {"a new race": 5})


@pytest.mark.parametrize(("processor", "message"), [("another", "fallen"), ("new", "no record")])
def test_each_processor_has_its_own_baseline(quick, monkeypatch, processor, message):
    monkeypatch.setattr(quick, "processor", lambda: processor)
    with pytest.raises(SystemExit, match=message):
        check(quick, 5, 5, 5)


def test_a_short_form_may_miss_its_target_but_must_finish(quick, tmp_path, monkeypatch):
    (folder := tmp_path / "benchmarks").mkdir()
    (folder / "race.py").write_text(SCRIPT)
    (folder / "harness.py").symlink_to(ROOT / "benchmarks" / "harness.py")
    monkeypatch.setattr(quick, "ROOT", tmp_path)

    assert quick.run_short_form(form(quick, "2.5")) == {LABEL: 2.5}
    with pytest.raises(SystemExit, match=r"(?s)gave no ratio.*ValueError"):
        quick.run_short_form(form(quick, "broken"))
