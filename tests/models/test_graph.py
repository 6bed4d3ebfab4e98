"""Graph embeddings: edge lists as they come, and scores against a plain NumPy ranking."""

import csv
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import run_commands
from launcher import ROOT, run_mpips, run_python
from planted import summary_of
from references import LOWEST_MRR, graph_files

import mpips
from mpips._cli import cli
from mpips._models.graph import held_out
from mpips._models.graph import model as graph_model
from mpips._models.graph.settings import GraphSettings
from mpips.data import hash_strings, read
from mpips.errors import CheckpointError, InputError

MODELS = ["complex", "distmult", "transe", "dot"]
# Ids that differ only as text are different entities.
ENTITIES = [
    *(f"{n:03d}" for n in range(20)),
    *map(str, range(20)),
    *(f"Z\u00fc {n}" for n in range(20)),
]
GROUPS = 10


def write(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter="\t").writerows(rows)


def edges_in(path):
    with open(path, encoding="utf-8") as file:
        return list(map(tuple, csv.reader(file, delimiter="\t")))


def command(folder, out, *flags):
    files = "--valid", folder / "valid.tsv", "--test", folder / "test.tsv"
    return ["train", "graph", folder / "train.tsv", *files, "--dim", 16, "--out", out, *flags]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Relation r leads from each of ten groups to the group r further on."""
    folder = tmp_path_factory.mktemp("graph")
    edges = [
        (head, f"r{relation}", tail)
        for start, head in enumerate(ENTITIES)
        for relation in range(3)
        for tail in ENTITIES[(start + relation) % GROUPS :: GROUPS]
    ]
    edges = [edges[place] for place in np.random.default_rng(0).permutation(len(edges))]
    write(folder / "train.tsv", edges[120:])
    write(folder / "valid.tsv", edges[:60])
    write(folder / "test.tsv", [*edges[60:120], ("stranger", "r0", "001")])
    commands = [command(folder, folder / name, "--model", name, "--epochs", 8) for name in MODELS]
    run_commands(commands, ranks=2)
    return folder


def plain_scores(model, name, side, start, relation):
    rows, start = model.vectors(ENTITIES).astype(float), model.vectors(start).astype(float)
    if name == "dot":
        return rows @ start
    by = model.vectors(relation, ["relations", "inverse_relations"][side])
    if name == "complex":
        rows, start, by = (each[..., :8] + 1j * each[..., 8:] for each in (rows, start, by))
    if name == "transe":
        return -np.square(start + by - rows).sum(axis=1) / 2
    return (rows.conj() @ (start * by)).real


def plain_metrics(model, name, folder):
    true = {
        edge for part in ("train", "valid", "test") for edge in edges_in(folder / f"{part}.tsv")
    }
    ranks = []
    for head, relation, tail in edges_in(folder / "test.tsv"):
        for side, (start, answer) in enumerate([(head, tail), (tail, head)]):
            if head not in ENTITIES:
                ranks.append(np.inf)
                continue
            scores = plain_scores(model, name, side, start, relation)
            edges = [(end, relation, start) if side else (start, relation, end) for end in ENTITIES]
            rivals = scores[[edge not in true for edge in edges]]
            own = scores[ENTITIES.index(answer)]
            ranks.append(1 + (rivals > own).sum() + (rivals == own).sum() / 2)
    ranks = np.array(ranks)
    hits = {f"hits_at_{top}": np.mean(ranks <= top) for top in (1, 10)}
    return {"mrr": np.mean(1 / ranks), **hits, "unknown_edges": 1}


@pytest.mark.parametrize("name", MODELS)
def test_the_metrics_are_those_of_a_plain_ranking(folder, name):
    model = mpips.load(folder / name)
    expected = plain_metrics(model, name, folder)
    assert summary_of(folder / name)["test"] == pytest.approx(expected)
    assert model.evaluate(folder / "test.tsv") == pytest.approx(expected)
    assert expected["mrr"] > (0.9 if name == "complex" else 0.12)  # by chance it would be 0.08
    assert len(model["entities"]) == len(ENTITIES)


@pytest.mark.parametrize("name", MODELS)
def test_a_prediction_is_the_mean_of_both_sides(folder, name):
    model = mpips.load(folder / name)
    expected = [
        plain_scores(model, name, 0, head, relation)[ENTITIES.index(tail)] / 2
        + plain_scores(model, name, 1, tail, relation)[ENTITIES.index(head)] / 2
        for head, relation, tail in edges_in(folder / "valid.tsv")
    ]
    np.testing.assert_allclose(model.predict(folder / "valid.tsv"), expected, atol=1e-4)


def test_neighbours_are_of_the_same_group(folder):
    found = mpips.load(folder / "complex").similar("003", 5)["neighbour"].to_pylist()
    assert {"003", *found} == set(ENTITIES[3::GROUPS])


def test_many_edges_are_sampled(folder, monkeypatch):
    monkeypatch.setattr(graph_model, "MOST_TESTED", 25)
    monkeypatch.setattr(held_out, "_QUERY_BYTES", 500)
    found = mpips.load(folder / "complex").evaluate(folder / "valid.tsv")
    assert (found["sampled"], found["ranked_edges"]) == (True, 25) and found["mrr"] > 0.9


def test_many_workers_take_smaller_steps():
    settings = GraphSettings(None, dim=8, negatives=8, lr=0.1, penalty=None)
    sizes = [settings.step_size(51_200, workers) for workers in (1, 2, 8, 1000)]
    assert sizes == [400, 400, 100, 32]


def test_ranking_refuses_damaged_edges(folder, tmp_path):
    copy = shutil.copytree(folder / "dot", tmp_path / "run", symlinks=True)
    largest = max((copy / "edges").iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-24])
    with pytest.raises(CheckpointError, match="is damaged"):
        mpips.load(copy).evaluate(folder / "test.tsv")


TRIPLES = [("007", "likes", "7"), ("7", "knows", "a b"), ("x", "likes", "007")]


@pytest.mark.parametrize(
    "text",
    [
        "007\tlikes\t7\n7\tknows\ta b\nx\tlikes\t007",
        "\ufeffMy graph\r\n\r\nHead;Relation;Tail\r\n"
        "007;likes;7\r\n;;\r\n7;knows;a b\r\nx;likes;007\r\n",
        'object,subject,predicate\n7, 007, likes\n"a b",7,knows\n007,x,likes\n',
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


def test_runs_start_from_exported_vectors(folder, tmp_path, nodes):
    old, unmoved = mpips.load(folder / "complex"), ("--epochs", 1, "--lr", 1e-9)
    for name in ("a.vec", "a.parquet"):
        cli.main(["export", str(folder / "complex"), str(tmp_path / name)], standalone_mode=False)
    write(tmp_path / "pairs.tsv", [(user, item, 1 + user) for user in range(3) for item in "789x"])
    vectors, pairs = ("--init-vectors", tmp_path / "a.vec"), ("train", "mf", tmp_path / "pairs.tsv")
    (tmp_path / "items.vec").write_text("7 1 2\n8 3 -4e0\n\nother 5 6\n")
    items = "--rank", 2, "--init-vectors", tmp_path / "items.vec"
    commands = [
        command(folder, tmp_path / "text", *vectors, *unmoved),
        command(folder, tmp_path / "all", "--init-vectors", tmp_path / "a.parquet", *unmoved),
        [*pairs, *items, *unmoved, "--out", tmp_path / "ratings"],
        [*pairs, *items, "--implicit", "--epochs", 1, "--out", tmp_path / "implicit"],
    ]
    run_commands(commands, ranks=2, nodes=nodes)
    started = mpips.load(tmp_path / "text").vectors(ENTITIES[:40])
    np.testing.assert_allclose(started, old.vectors(ENTITIES[:40]), atol=1e-6)
    assert summary_of(tmp_path / "all")["test"] == pytest.approx(
        summary_of(folder / "complex")["test"]
    )
    started = mpips.load(tmp_path / "ratings").vectors([7, 8])
    np.testing.assert_allclose(started, [[1, 2], [3, -4]], atol=1e-6)
    assert [len(mpips.load(tmp_path / run)["items"]) for run in ("ratings", "implicit")] == [4, 4]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("001 1 2\n002 3 1,5\n", "line 2: '1,5' is not a finite number"),
        ("3 2\n001 1 2\n", "first line says 3"),
        ("001 1 2 3\n", "have 3 numbers, and the entities here 2"),
        ("nobody 1 2\n", "none of the 1 names"),
    ],
)
def test_unusable_vectors_are_told(folder, tmp_path, text, problem):
    (tmp_path / "a.vec").write_text(text)
    flags = "--dim", 2, "--init-vectors", tmp_path / "a.vec"
    done = run_mpips(*command(folder, tmp_path / "run", *flags), ranks=2, status=2)
    assert done.stderr.count(problem) == 1


@pytest.mark.slow
def test_a_plain_graph_trains_under_bsp_and_resumes_on_other_ranks(folder, tmp_path):
    pairs = [edge[::2] for edge in edges_in(folder / "train.tsv") if edge[1] == "r0"]
    write(tmp_path / "pairs.tsv", pairs)
    flags = (
        "train",
        "graph",
        tmp_path / "pairs.tsv",
        "--consistency",
        "bsp",
        "--out",
        tmp_path / "run",
    )
    run_mpips(*flags, "--epochs", 2, ranks=3, nodes=2)
    run_mpips(*flags, "--epochs", 10, ranks=2)
    summary = summary_of(tmp_path / "run")
    assert (summary["settings"]["model"], summary["rows_seen"]) == ("dot", 10 * len(pairs))
    found = mpips.load(tmp_path / "run").similar("4", 5)["neighbour"].to_pylist()
    assert {"4", *found} == set(ENTITIES[4::GROUPS])


@pytest.mark.slow
def test_defaults_on_a_real_graph(data, tmp_path):
    run_mpips("train", "graph", *graph_files(data, "umls"), "--out", tmp_path)
    assert summary_of(tmp_path)["test"]["mrr"] >= LOWEST_MRR["umls"]


@pytest.mark.slow
def test_the_word2vec_job_finds_words_of_one_topic(tmp_path):
    random = np.random.default_rng(0)
    lines = [[f"T{line % 40}w{n}," for n in random.integers(5, size=12)] for line in range(3000)]
    (tmp_path / "text").write_text("".join(" ".join(words) + "\n" for words in lines))
    job = ROOT / "jobs/word2vec.py", tmp_path / "text", "--dim", 16, "--out", tmp_path / "run"
    run_python(*job, "--epochs", 1, ranks=2, nodes=2)
    assert run_python(*job, "--epochs", 3).stdout.count("loss") == 2
    found = mpips.load(tmp_path / "run").similar("t7w0", 4, table="words")["neighbour"]
    assert set(found.to_pylist()) == {f"t7w{n}" for n in range(1, 5)}
