"""``mpips train lda`` on raw text: tables and prose, the words that it keeps, and held-out text."""

import csv
import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
from commands import run_commands
from launcher import FIXTURES, run_mpips
from mpips.training._position import Position
from planted import summary_of
from pyarrow import parquet

import mpips
from mpips._models.lda.command import COMMAND
from mpips.data import hash_strings
from mpips.data._documents import Bags, DocumentReader
from mpips.errors import InputError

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
        "prose": [prose, "--format", "prose", "--epochs", 1],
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
    assert "resuming from" in done.stderr and "--format prose cleans them" in done.stderr
    expected = {"Sun,": 1, "sun": 1, "rain": 3, "wind": 2, "goal": 3, "match": 2, "Ball": 1}
    assert counts_by_word(run) == expected


def documents_of(path, **options):
    reader = DocumentReader([path], **options)
    bags = Bags.join(list(reader))
    return [bags.words[bags.documents == number].tolist() for number in range(reader.documents)]


def test_tables_and_prose_give_the_same_words(tmp_path):
    texts = ["Don't STOP, now", "?!", "two\nlines; 東京"]
    expected = [hash_strings(words).tolist() for words in (["don't", "stop", "now"], [])]
    expected.append(hash_strings(["two", "lines", "東", "京"]).tolist())
    parquet.write_table(pa.table({"Body": texts}), tmp_path / "a.parquet")
    (tmp_path / "a.txt").write_text("\n".join(text.replace("\n", " ") for text in texts))
    for path in write_table(tmp_path / "a.csv", texts), tmp_path / "a.parquet", tmp_path / "a.txt":
        assert documents_of(path, columns=["body"], trained_on="table") == expected
    joined = documents_of(tmp_path / "a.csv", format="table", columns=["body,kind"])
    assert joined == [[*words, *hash_strings(["label"])] for words in expected]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "body\nsome words\nmore words\n"),
        ("a.txt", "ham\tsee you, then\nspam\twin now\nham\tfine\n"),
        ("a.txt", 'Report\n\nid;body\n1;"some; words"\n2;more words\n3;yet more\n'),
        ("a", "text,intent\nwhat time is it,time\nplay a song,music\n"),
    ],
)
def test_a_table_is_not_read_as_text(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=r"looks like a table.*--text COLUMN.*--format prose"):
        documents_of(tmp_path / name)
    assert len(documents_of(tmp_path / name, format="prose")) >= 3


def test_sentences_with_commas_are_no_table(tmp_path):
    (tmp_path / "a.txt").write_text("Well, that is so.\nNo, it is not.\nYes, it is.\n")
    assert len(documents_of(tmp_path / "a.txt")) == 3


def test_a_run_notices_other_stop_words_but_not_a_moved_file(tmp_path):
    def start(name, words):
        (tmp_path / name).write_text(words)
        given = {"data": [__file__], "out": tmp_path / "run", "stop_words": tmp_path / name}
        plan = COMMAND.resolve(given)
        return Position.at_start(plan), plan

    record = start("a.txt", "the\nand\n")[0].state_dict()
    moved, plan = start("b.txt", "and the")
    assert moved.resumed(record, plan).settings == record["settings"]
    other, plan = start("a.txt", "the\nand\nyou\n")
    with pytest.raises(InputError, match="holds a run with --stop-words"):
        other.resumed(record, plan)
