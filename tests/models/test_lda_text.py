"""``mpips train lda`` on raw text: tables and prose, the words that it keeps, and held-out text."""

import csv
import json
import shutil

import numpy as np
import pytest
from commands import run_commands
from launcher import FIXTURES, run_mpips
from planted import summary_of

import mpips

THEMES = [[f"{stem}{n}" for n in range(10)] for stem in ("größe", "море", "tree")]
DOCUMENTS = 150


def sentences(count, seed):
    """Each has words of one theme, two that are everywhere, and one of its own."""
    random = np.random.default_rng(seed)
    for number in range(count):
        first, *rest = random.choice(THEMES[number % 3], 8)
        yield f'The {first.upper()}, and "{" ".join(rest)}" once{seed}x{number}!'


def write_table(path, texts, delimiter=","):
    with path.open("w", newline="") as file:
        rows = [(number, text, "label") for number, text in enumerate(texts)]
        csv.writer(file, delimiter=delimiter).writerows([("id", "body", "kind"), *rows])
    return path


def counts_by_word(run):
    model = mpips.load(run)
    return {
        name: int(total)
        for keys, rows in model["word_topic"].scan()
        for name, total in zip(model.names(keys), rows.sum(axis=1), strict=True)
    }


def test_topics_from_a_table_or_prose_have_clean_words(tmp_path):
    texts = list(sentences(DOCUMENTS, 0))
    table, prose = write_table(tmp_path / "train.csv", texts), tmp_path / "train.txt"
    held_out = write_table(tmp_path / "test.csv", sentences(30, 1), ";")
    prose.write_text("\n".join(texts))
    (tmp_path / "stop.txt").write_text("# tree1\nThe, TREE0\n")
    chosen = ["--stop-words", tmp_path / "stop.txt", "--min-documents", 1, "--max-share", 1]
    cases = {
        "table": [
            table,
            "--text",
            "body",
            "--test",
            held_out,
            "--epochs",
            25,
            "--consistency",
            "bsp",
        ],
        "prose": [prose, "--epochs", 1],
        "chosen": [prose, "--format", "prose", *chosen, "--epochs", 1],
    }
    commands = [
        ["train", "lda", *c, "--topics", 3, "--out", tmp_path / n] for n, c in cases.items()
    ]
    run = tmp_path / "table"
    commands += [["inspect", run, "--top", 2], ["evaluate", run, held_out]]
    done = run_commands(commands, ranks=3)

    themes = [sorted(word.casefold() for word in theme) for theme in THEMES]
    summary, kept = summary_of(run), counts_by_word(run)
    assert sorted(map(sorted, summary["top_words"])) == sorted(themes)
    assert kept == counts_by_word(tmp_path / "prose") and sum(kept.values()) == 8 * DOCUMENTS
    assert "): the and; 150 that are in fewer than 2" in done.stderr
    assert summary["unused_columns"] == ["id", "kind"] and summary["settings"]["min_documents"] == 2
    assert summary_of(tmp_path / "prose")["settings"]["format"] == "prose"
    once = {f"once0x{number}" for number in range(DOCUMENTS)}
    assert set(counts_by_word(tmp_path / "chosen")) == {*kept, *once, "and"} - {"tree0"}

    *_, first, second, third, scores = done.stdout.splitlines()
    listed = [f"topic {k}: {' '.join(words[:2])}" for k, words in enumerate(summary["top_words"])]
    assert [first, second, third] == listed
    assert summary["test"] == pytest.approx(json.loads(scores), rel=1e-5)
    # A document's words are drawn evenly from ten.
    assert summary["test"] == {"rows": 30, "tokens": 240, "perplexity": pytest.approx(10, abs=1)}


def test_a_released_run_answers_as_it_did_and_gains_names_when_it_resumes(tmp_path):
    old = shutil.copytree(FIXTURES / "lda-0.1.0", tmp_path / "old", symlinks=True)
    run, text = old / "run", old / "documents.txt"
    printed = [0.0239562057, 0.0314654559, 0.5, 0.968591571, 0.968649089]
    assert mpips.load(run).predict(text)[:, 0] == pytest.approx(printed, rel=1e-4)
    done = run_mpips("train", "lda", text, "--topics", 2, "--epochs", 11, "--out", run)
    assert "resuming from" in done.stderr
    expected = {"Sun,": 1, "sun": 1, "rain": 3, "wind": 2, "goal": 3, "match": 2, "Ball": 1}
    assert counts_by_word(run) == expected


def test_runs_of_the_second_release_answer_as_they_did_and_resume(tmp_path, caplog):
    old = shutil.copytree(FIXTURES / "lda-0.2.0", tmp_path / "old", symlinks=True)
    for run, printed in json.loads((old / "predictions.json").read_text()).items():
        found = mpips.load(old / run).predict(old / ("table.csv" if run == "table" else "raw.txt"))
        assert found[:4, 0] == pytest.approx(printed, rel=1e-5)
    assert not caplog.text
    (old / "other.txt").write_text("Words that it never saw, and rain\n")
    mpips.load(old / "table").predict(old / "other.txt")
    assert "knows only 14% of the words" in caplog.text

    # Stop words count by what they are, and not by where.
    (old / "moved.txt").write_text("# a comment\nthe")
    table = old / "table.csv", "--text", "body", "--max-share", 1, "--stop-words", old / "moved.txt"
    runs = {
        "stopped": [old / "raw.txt"],
        "table": table,
        "bags": [old / "bags.ldac", "--vocab", old / "vocab.txt"],
    }
    commands = {
        run: ["train", "lda", *flags, "--topics", 2, "--epochs", 9, "--out", old / run]
        for run, flags in runs.items()
    }
    run_commands(commands.values(), ranks=3)
    for run in runs:
        assert summary_of(old / run)["rows_seen"] == 9 * 12
        assert sum(counts_by_word(old / run).values()) == 72
    assert "Sun," in counts_by_word(old / "stopped")
    (old / "moved.txt").write_text("the\nrain")
    assert "holds a run with --stop-words" in run_mpips(*commands["table"], status=2).stderr
