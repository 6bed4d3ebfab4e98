"""One rule finds files, whether they are named by a folder, a glob, or a shell's expansion."""

import glob
import gzip
import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mpips.data import Files, estimate_rows, read
from mpips.data.files.file import TextOptions
from mpips.errors import InputError


@pytest.fixture(autouse=True)
def inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*paths, text="1 1:1\n"):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def found(paths):
    return [file.path for file in (paths if isinstance(paths, Files) else Files(paths)).find()]


def test_what_is_not_data_is_passed_over_however_the_files_are_named():
    data = ["d/_day=1/a.svm", "d/b.svm"]
    make(*data, "d/_temporary/0/c.svm", "d/_SUCCESS", "d/.old/e.svm", "d/run/edges/0.mpips")
    record = json.dumps({"epoch": 1, "rows_seen": 1, "seconds": 1, "workers": 1})
    make("d/run/metrics.jsonl", "d/summary.json", text=record + "\n")
    for paths in ("d", "d/*", "d/**", "d/**/*.svm", "*/", sorted(glob.glob("d/*"))):
        assert found(paths) == data, paths


def test_a_hidden_name_that_is_spelled_out_is_read():
    make("_d/_a.svm", "_d/b.svm")
    assert found("_d") == found("_d/*") == ["_d/b.svm"]
    assert found("_d/_a.svm") == found("_d/_*") == ["_d/_a.svm"]
    assert len(found(["_d/_a.svm", "_d/b.svm"])) == 2


def test_files_are_left_out_under_any_name():
    make("d/a", "d/day=3/b", "d/day=3/c")
    os.symlink("d/day=3", "link")
    assert found(Files("d").without(Files("link"))) == ["d/a"]
    assert found(Files("d/a").without(Files("d"))) == []


def delta_log(*commits):
    for number, actions in enumerate(commits):
        make(f"d/_delta_log/{number:020}.json", text="\n".join(map(json.dumps, actions)))


def test_a_delta_table_is_what_its_log_says():
    make("d/k=a b/old.parquet", "d/k=a b/new.parquet", "d/k=a b/uncommitted.parquet")
    old, new = ({"path": f"k=a%20b/{name}.parquet"} for name in ("old", "new"))
    delta_log([{"add": old}], [{"remove": old}, {"add": new}])
    for paths in ("d", "d/k=a b", "d/*/*.parquet", glob.glob("d/*/*.parquet")):
        assert found(paths) == ["d/k=a b/new.parquet"]
    delta_log([{"add": new | {"deletionVector": {"cardinality": 1}}}])
    with pytest.raises(InputError, match=r"Delta Lake table .*deletion vectors"):
        found("d")
    os.remove(f"d/_delta_log/{0:020}.json")
    with pytest.raises(InputError, match="its log has been cut"):
        found("d")


@pytest.mark.parametrize("log", ["metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
def test_other_tables_with_logs_are_refused(log):
    make(f"d/{log}", "d/data/k=1/a.parquet")
    with pytest.raises(InputError, match="may hold deleted rows"):
        found("d/data")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "gb18030"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_encoding_is_named_and_never_guessed(encoding, pack):
    lines = [f"Zoe{number} Köln 4" for number in range(50)]
    Path("a").write_bytes(pack("\r\n".join(lines).encode(encoding)))
    shares = (read("a", format="lines", encoding=encoding, part=(i, 7)) for i in range(7))
    assert [line for share in shares for batch in share for line in batch] == lines
    for format in ("lines", "libsvm", "edges", "ratings", "table"):
        with pytest.raises(InputError, match="--encoding"):
            list(read("a", format=format))


def test_wrong_options_are_named():
    make("a", text="é\n")
    for options, message in [
        ({"encoding": "klingon"}, "is unknown"),
        ({"encoding": "hex"}, "is unknown"),
        ({"encoding": "ascii"}, "a is not ascii text"),
        ({"separator": '"'}, "cannot be a separator"),
        ({"header": 0}, "True or False"),
    ]:
        with pytest.raises(InputError, match=message):
            list(read("a", format="lines", **options))
    assert Files("a", separator="TAB", encoding="UTF8").options == TextOptions("\t")


def test_the_count_of_rows_does_not_depend_on_the_container(monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.integers(0, 2, 30_123), "note": "two\nlines"})
    frame["x"] = rng.random(len(frame))
    frame.to_parquet("a.parquet")
    for name in ("a.csv", "a.csv.gz"):
        frame.to_csv(name, index=False)
    assert {estimate_rows(it) for it in (frame, "a.csv", "a.csv.gz", "a.parquet")} == {30_123}
    monkeypatch.setattr("mpips.data._estimate._SAMPLED_BYTES", 400_000)
    assert estimate_rows("a.csv") == estimate_rows("a.csv.gz") == 30_000
    make(*(f"d/{number}.svm" for number in range(100)), text="1 1:1\n\n" * 7)
    assert estimate_rows("d") == 700
