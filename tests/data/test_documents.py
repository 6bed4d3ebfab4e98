"""Documents from tables, lines of text, and bags of words."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from mpips.data import Documents, hash_strings, read
from mpips.errors import InputError


def documents_of(path, **options):
    rows = read(path, format=Documents(**options), batch_size=1)
    return [row.keys.repeat(row.values.astype(int)).tolist() for row in rows]


def test_tables_and_prose_give_the_same_words(tmp_path):
    texts = ["Don't STOP, now", "?!", "two\nlines; 東京"]
    expected = [hash_strings(words).tolist() for words in (["don't", "stop", "now"], [])]
    expected.append(hash_strings(["two", "lines", "東", "京"]).tolist())
    parquet.write_table(pa.table({"Body": texts}), tmp_path / "a.parquet")
    (tmp_path / "a.txt").write_text("\n".join(text.replace("\n", " ") for text in texts))
    pd.DataFrame({"body": texts, "kind": "label"}).to_csv(tmp_path / "a.csv")
    for path in tmp_path / "a.csv", tmp_path / "a.parquet", tmp_path / "a.txt":
        assert documents_of(path, columns=("body",), trained_on="table") == expected
    joined = documents_of(tmp_path / "a.csv", kind="table", columns=("body,kind",))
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
    assert len(documents_of(tmp_path / name, kind="prose")) >= 3


def test_sentences_with_commas_are_no_table(tmp_path):
    (tmp_path / "a.txt").write_text("Well, that is so.\nNo, it is not.\nYes, it is.\n")
    assert len(documents_of(tmp_path / "a.txt")) == 3


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("It rains. Then it stops\nno more", "prose"),
        ("The cat saw the dog\nthe end", "prose"),
        ("今天天气很好我们去公园\n明天下雨不能踢足球", "prose"),
        ("यह एक वाक्य है।\nदूसरा", "prose"),
        ("今天 天气 很好\n明天 下雨", "text"),
        ("new_york c++ BRCA1\nnew_york oslo", "text"),
        ("2 0:1 5:2\n1 3:1", "ldac"),
        ("2\n3\n1\n1 2 1", "uci"),
    ],
)
def test_raw_text_is_split_unasked_and_prepared_text_is_not(tmp_path, text, kind):
    (tmp_path / "a").write_text(text, encoding="utf-8")
    assert Documents().prepare(tmp_path / "a", None, False).name == kind


def test_bags_of_words_are_exact_and_numbered_through_all_files(tmp_path):
    large = 2**30 + 1
    (tmp_path / "a").write_text(f"My corpus\n2 0:1 5:{large}\n\n0\n")
    (batch,) = read(tmp_path / "a", format="ldac")
    assert len(batch) == 2 and batch.offsets[1] == batch.offsets[2]
    assert np.bincount(batch.keys.astype(int), batch.values).tolist() == [1, 0, 0, 0, 0, large]
    for name in "bc":
        (tmp_path / name).write_text("3\n9\n2\ndocID wordID count\n1 4 2\n2 9 1\n")
    (batch,) = read([tmp_path / "b", tmp_path / "c"], format="documents")
    assert batch.numbers[:, 0].tolist() == [0, 1, 3, 4] and batch.keys.tolist() == [4, 9, 4, 9]


@pytest.mark.parametrize(
    ("format", "text"), [("ldac", "1 0:1\n\n\n2 0:1\n"), ("uci", "1\n2\n2\n1 3 1\n1 2 1\n")]
)
def test_a_bad_bag_is_told_or_counted(tmp_path, format, text):
    (tmp_path / "a").write_text(text)
    with pytest.raises(InputError, match="line 4"):
        list(read(tmp_path / "a", format=format))
    batches = read(tmp_path / "a", format=format, skip_bad_lines=True)
    assert sum(map(len, batches)) == batches.skipped_lines == 1


@pytest.mark.parametrize("separator", [",", " "])
def test_a_header_that_names_the_text_makes_a_table_of_any_file(tmp_path, separator):
    frame = pd.DataFrame({"id": range(30), "body": "Well, that; is so"})
    frame.to_csv(tmp_path / "a", sep=separator, index=False)
    (tmp_path / "b").write_text("body and soul\nmind and body\nall of me\n")
    options = {"columns": ("body",), "trained_on": "table"}
    assert list(map(len, documents_of(tmp_path / "a", **options))) == [4] * 30
    assert list(map(len, documents_of(tmp_path / "b", **options))) == [3] * 3
