"""Edge lists as they come."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mpips.data import Edges, hash_strings, read, read_names
from mpips.errors import InputError

TRIPLES = [("007", "likes", "7"), ("7", "knows", "a b"), ("x", "likes", "007")]


@pytest.mark.parametrize(
    "text",
    [
        "007\tlikes\t7\n7\tknows\ta b\nx\tlikes\t007",
        "\ufeffMy graph\r\n\r\nHead;Relation;Tail\r\n"
        "007;likes;7\r\n;;\r\n7;knows;a b\r\nx;likes;007\r\n",
        'object,subject,predicate\n7, 007, likes\n"a b",7,knows\n007,x,likes\n',
        "As of May 3,edges,2024\nhead,relation,tail\n007,likes,7\n7,knows,a b\nx,likes,007\n",
        '# a comment\n007  likes 7\n7 knows "a b"\n# another\nx likes 007\n',
        None,
    ],
)
def test_edge_lists_as_people_save_them(tmp_path, text):
    path = tmp_path / "edges"
    if text:
        path.write_bytes(text.encode())
    else:
        pq.write_table(pa.table(list(map(list, zip(*TRIPLES, strict=True))), list("abc")), path)
    keys = np.concatenate([batch.keys for batch in read(path, format="edges")])
    np.testing.assert_array_equal(keys, hash_strings(np.array(TRIPLES)).ravel())


@pytest.mark.parametrize("name", ["R&amp;D", "a\tb"])
@pytest.mark.parametrize("header", ["", "source,target\n"])
def test_another_separator_in_one_name_is_part_of_it(tmp_path, header, name):
    pairs = [(name, "x"), *((f"node{number}", "y") for number in range(40))]
    (tmp_path / "edges").write_text(header + "".join(f"{head},{tail}\n" for head, tail in pairs))
    keys = np.concatenate([batch.keys for batch in read(tmp_path / "edges", format="edges")])
    np.testing.assert_array_equal(keys, hash_strings(np.array(pairs)).ravel())


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("a\tb\tc\nd\t\tf\n", "line 2: the relation is missing"),
        ("a\tb\nc\td\ne\tf\tg\nh\ti\n", "line 3"),
        ("a,b,c,d\ne,f,g,h\n", "there are 4 columns"),
    ],
)
def test_a_bad_edge_list_is_told(tmp_path, text, problem):
    (tmp_path / "edges").write_text(text)
    with pytest.raises(InputError, match=problem):
        list(read(tmp_path / "edges", format="edges"))


def edges_in(data, **options):
    batches = read(data, **{"format": Edges()} | options)
    return [tuple(row.values()) for batch in batches for row in batch.kept.to_pylist()]


def written(path, rows, header=None):
    path.write_text("".join(" ".join(map(str, row)) + "\n" for row in [header or [], *rows] if row))
    return path


MEASURES = {
    "stars": lambda random: random.integers(1, 6, 300),
    "attributes": lambda random: ["{}"] * 300,
    "ones": lambda random: [1] * 300,
    "shares": lambda random: random.random(300).round(2),
    "seconds": lambda random: 1_700_000_000 + np.arange(300),
    "milliseconds": lambda random: 1_700_000_000_000 + np.arange(300),
    "days": lambda random: np.datetime64("2030-01-01") + np.arange(300),
}


@pytest.mark.parametrize("measure", MEASURES)
@pytest.mark.parametrize("prefix", ["", "n"])
@pytest.mark.parametrize("order", [list, sorted])
def test_weights_and_times_are_not_taken_for_tails(tmp_path, measure, prefix, order):
    random = np.random.default_rng(0)
    pairs = order((f"{prefix}{a}", f"{prefix}{b}") for a, b in random.integers(40, size=(300, 2)))
    rows = [(*pair, it) for pair, it in zip(pairs, MEASURES[measure](random), strict=True)]
    with pytest.raises(InputError, match=r"third column.*source, target, weight"):
        edges_in(written(tmp_path / "bare", rows))
    with pytest.raises(InputError, match="third column"):
        edges_in(written(tmp_path / "unclear", rows, ["u", "v", "w"]))
    for header in ["source", "target", "x"], ["from", "to", "weight"]:
        assert edges_in(written(tmp_path / "named", rows, header)) == pairs
        assert Edges().unused_columns(tmp_path / "named") == header[2:]
    assert len(edges_in(written(tmp_path / "triples", rows, ["head", "relation", "tail"]))[0]) == 3


@pytest.mark.parametrize("header", ["u v weight", "source weight target"])
def test_a_column_named_weight_is_no_id(tmp_path, header):
    rows = [[5 if name == "weight" else n for name in header.split()] for n in range(3)]
    assert edges_in(written(tmp_path / "edges", rows, [header])) == [(n, n) for n in "012"]


@pytest.mark.parametrize("order", [list, sorted])
@pytest.mark.parametrize("head", ["{}", "user{}"])
def test_triples_of_numbers_keep_their_order(tmp_path, order, head):
    numbers = order(np.random.default_rng(0).integers([500, 30, 500], size=(3000, 3)).tolist())
    rows = [(head.format(h), str(r), str(t)) for h, r, t in numbers]
    assert edges_in(written(tmp_path / "edges", rows)) == rows


def test_ids_are_the_same_from_any_type_unless_a_float_has_rounded_them():
    for kind in "int64", "float64", "str", "category":
        frame = pd.DataFrame({"source": [7, 12], "target": [3, 7]}).astype(kind)
        assert edges_in(frame) == [("7", "3"), ("12", "7")]
    with pytest.raises(InputError, match=r"row 2.*lost digits"):
        edges_in({"source": [1.0, 2.0**60], "target": [1, 2]})


def test_earlier_models_keep_their_spelling(tmp_path):
    rows = [("7.0", "Zu\u0308rich")]
    assert edges_in(written(tmp_path / "edges", rows), format="edges") == rows
    assert edges_in(tmp_path / "edges") == [("7", "Z\u00fcrich")]


def test_every_row_is_counted(tmp_path):
    (tmp_path / "edges").write_text("a,b\nc,d\n,e\nf,g,h\ni,j\nk,l\n")
    batches = read(tmp_path / "edges", format="edges", skip_bad_lines=True)
    assert sum(map(len, batches)) == batches.counts.read == 4 and batches.counts.skipped == 2


def test_files_of_two_widths_are_refused(tmp_path):
    files = written(tmp_path / "a", [("a", "b")]), written(tmp_path / "b", [("a", "to", "b")])
    with pytest.raises(InputError, match="holds triples"):
        edges_in(files)


@pytest.mark.parametrize(("back", "by_pair"), [("p", False), ("q", True)])
def test_a_subset_never_parts_an_edge_from_its_copy_or_its_reverse(tmp_path, back, by_pair):
    pairs = np.random.default_rng(0).integers(200, size=(1000, 2))
    rows = [edge for a, b in pairs for edge in [(a, "p", b), (b, back, a), (a, "p", b)]]
    path, format = written(tmp_path / "edges", rows), Edges(by_pair=by_pair)
    aside, rest = (edges_in(path, format=format, subset=it) for it in [(0, 0.2), (0.2, 1)])
    assert len(aside) + len(rest) == 3000 and 500 < len(aside) < 700
    assert not {frozenset(e[::2]) for e in aside} & {frozenset(e[::2]) for e in rest}


@pytest.mark.parametrize(
    "data",
    ["node\nb\na\n", "note,Entity ID\nx,b\ny,a\n", {"rank": [1, 2], "who": ["b", "a"]}],
)
def test_a_list_of_names_may_be_a_column_of_a_table(tmp_path, data):
    if isinstance(data, str):
        (tmp_path / "names.csv").write_text(data)
        data = tmp_path / "names.csv"
    names = read_names(data, "item", lambda some: np.isin(some.to_pylist(), ["a", "b"]))
    assert names.to_pylist() == ["b", "a"]
