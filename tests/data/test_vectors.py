"""Named vectors, and names with blanks in word2vec's format."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from mpips.data import hash_strings, read
from mpips.data.formats.vectors import as_words, escaped, with_blanks
from mpips.errors import InputError


def test_any_name_with_blanks_comes_back_from_its_word():
    random = np.random.default_rng(0)
    pieces = ["a", "é", " ", "_", "%", "%20", "%25", "\t", "\n", "\r", "\v", "\f"]
    names = sorted({"".join(random.choice(pieces, 4)) + " x" for _ in range(2000)})
    for spell in as_words, escaped:
        words = spell(pa.array(names))
        assert all(len(word.split()) == 1 for word in words.to_pylist())
        assert with_blanks(words).to_pylist() == names
    assert as_words(pa.array(["New York", "a_b", "5%"])).to_pylist() == ["New_York", "a_b", "5%"]


@pytest.mark.parametrize("text", ["2 2\na 1 2\n007 3 -4e0 \n", "a\t1\t2\r\n\r\n007 3 -4", None])
def test_text_and_parquet_give_the_same_rows(tmp_path, text):
    if text:
        (tmp_path / "v").write_text(text)
    else:
        columns = {"name": ["a", None, "007"], "value0": [1, 9, 3], "value1": [2.0, 9, -4]}
        parquet.write_table(pa.table(columns), tmp_path / "v")
    (batch,) = read(tmp_path / "v", format="vectors")
    assert batch.numbers.tolist() == [[1, 2], [3, -4]]
    assert batch.keys.tolist() == hash_strings(batch.kept["name"]).tolist()
    assert batch.kept["name"].to_pylist() == ["a", "007"]


@pytest.mark.parametrize("line", ["b 1", "New York 1 2", "b 1 x", "b 1 1e99"])
def test_a_bad_line_is_told_or_counted(tmp_path, line):
    (tmp_path / "v").write_text(f"a 1 2\n{line}\nc 3 4\n")
    with pytest.raises(InputError, match="line 2"):
        list(read(tmp_path / "v", format="vectors"))
    batches = read(tmp_path / "v", format="vectors", skip_bad_lines=True)
    assert [batch.numbers.tolist() for batch in batches] == [[[1, 2], [3, 4]]]
    assert batches.skipped_lines == 1
