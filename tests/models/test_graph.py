"""Graph embeddings: scores against a plain NumPy ranking."""

import csv
import shutil

import click
import numpy as np
import pyarrow.parquet as pq
import pytest
from commands import run_commands
from launcher import FIXTURES, ROOT, run_mpips, run_python
from planted import summary_of
from references import LOWEST_MRR, graph_files

import mpips
from mpips._cli import cli
from mpips._models.graph import held_out
from mpips._models.graph.defaults import defaults
from mpips.errors import CheckpointError, InputError

MODELS = ["complex", "distmult", "transe", "dot"]
# Ids that differ only as text are different entities.
ENTITIES = [
    *(f"{n:03d}" for n in range(20)),
    *map(str, range(20)),
    *(f"Z\u00fc {n}" for n in range(10)),
    *(f"a_b %20\t{n}" for n in range(10)),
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
    write(folder / "train.tsv", edges[120:] + edges[120:150])  # a repeated edge is one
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


@pytest.mark.parametrize("name", MODELS)
def test_an_edge_with_an_unknown_name_has_no_score(folder, name):
    scores = mpips.load(folder / name).predict(folder / "test.tsv")
    assert np.isnan(scores).tolist() == [False] * 60 + [True]


def test_ranking_in_small_pieces_gives_the_same(folder, monkeypatch):
    monkeypatch.setattr(held_out, "_BYTES_AT_ONCE", 7 * 4 * 16)
    found = mpips.load(folder / "distmult").evaluate(folder / "test.tsv")
    assert found == pytest.approx(summary_of(folder / "distmult")["test"])


def test_a_hubs_true_answers_are_scored_once(folder, tmp_path, monkeypatch):
    write(tmp_path / "star.tsv", [("001", "r0", tail) for tail in ENTITIES])
    scored, score = [], held_out.exact_scores
    monkeypatch.setattr(held_out, "exact_scores", lambda a, b: scored.append(len(a)) or score(a, b))
    mpips.load(folder / "dot").evaluate(tmp_path / "star.tsv")
    assert len(ENTITIES) < sum(scored) < 12 * len(ENTITIES)  # an entity has 6 heads


def test_a_continued_run_filters_the_edges_of_all_earlier_days(folder, tmp_path):
    edges, commands = edges_in(folder / "train.tsv"), []
    for day in range(3):
        write(tmp_path / f"{day}.tsv", edges[day::3])
        start = ["--continue-from", tmp_path / str(day - 1)] if day else ["--dim", 16]
        held = ["--valid", folder / "valid.tsv"] * (day == 0) + ["--test", folder / "test.tsv"]
        flags = *start, *held, "--epochs", 2, "--out", tmp_path / str(day)
        commands.append(["train", "graph", tmp_path / f"{day}.tsv", *flags])
    run_commands(commands, ranks=3)
    for day in "01":
        shutil.rmtree(tmp_path / day)
    model = mpips.load(tmp_path / "2")
    expected = plain_metrics(model, "complex", folder)
    assert summary_of(tmp_path / "2")["test"] == pytest.approx(expected)
    assert model.evaluate(folder / "test.tsv") == pytest.approx(expected)


def test_padded_ids_are_found_after_pandas_has_made_numbers_of_them(tmp_path):
    edges = np.random.default_rng(0).integers(30, size=(300, 3)) % [30, 3, 30]
    write(tmp_path / "padded.tsv", [[f"{id:04d}" for id in edge] for edge in edges])
    frame = dict(zip(["head", "relation", "tail"], edges.T, strict=True))
    options = {"epochs": 1, "quiet": True}
    model = mpips.train("graph", tmp_path / "padded.tsv", tmp_path / "0", dim=4, **options)
    expected = model.predict(tmp_path / "padded.tsv")
    assert np.isfinite(expected).all() and np.array_equal(model.predict(frame), expected)
    assert np.array_equal(model.vectors(["7"]), model.vectors(["0007"]))

    later = mpips.train("graph", frame, tmp_path / "1", continue_from=tmp_path / "0", **options)
    for table, count in ("entities", 30), ("relations", 3):
        names = [name for keys, _ in later[table].scan() for name in later.names(keys)]
        assert sorted(names) == [f"{id:04d}" for id in range(count)]


def test_a_plain_graph_keeps_the_users_files_and_is_exported(tmp_path):
    (tmp_path / "edges").mkdir()
    pairs = np.random.default_rng(0).integers(60, size=(300, 2))
    own = [tmp_path / "edges" / name for name in ("train-00000", "train-1.tsv", "held-out-a")]
    for path in own:
        write(path, np.concatenate([pairs, pairs[:, ::-1]]))
    before = own[0].read_bytes()
    train = ["train", "graph", own[0], "--dim", 32, "--out", tmp_path]
    run_commands([train, ["export", tmp_path, tmp_path / "all.parquet"]])
    assert [path.read_bytes() for path in own] == [before] * 3
    assert set(pq.read_table(tmp_path / "all.parquet")["name"].to_pylist()) == {
        *map(str, range(60))
    }
    # The edges are random, so only the reverse of a held-out one could give it away.
    assert summary_of(tmp_path)["valid"]["mrr"] < 0.15


def test_no_inverse_relation_gives_a_held_out_edge_away(tmp_path):
    pairs, commands = np.random.default_rng(0).integers(60, size=(300, 2)), []
    for name, back in {"edge": "knows", "pair": "known_by"}.items():
        edges = [edge for a, b in pairs for edge in [(f"n{a}", "knows", b), (b, back, f"n{a}")]]
        write(tmp_path / f"{name}.tsv", edges)
        flags = "--dim", 32, "--valid-share", 0.2, "--out", tmp_path / name
        commands.append(["train", "graph", tmp_path / f"{name}.tsv", *flags])
    run_commands(commands, ranks=2)
    for name in "edge", "pair":
        summary = summary_of(tmp_path / name)
        assert summary["settings"]["split_by"] == name and summary["valid"]["mrr"] < 0.15


def test_released_runs_answer_as_they_did_and_resume(tmp_path):
    old = shutil.copytree(FIXTURES / "graph-0.2.0", tmp_path / "old", symlinks=True)
    model, printed = mpips.load(old / "finished"), np.loadtxt(old / "predictions.txt")
    np.testing.assert_allclose(model.predict(old / "test.tsv"), printed, rtol=1e-7)
    assert model.evaluate(old / "test.tsv") == summary_of(old / "finished")["test"]
    train = "train", "graph", old / "train.tsv", "--dim", 4
    stopped = "--batch-size", 4, "--valid-share", 0.2, "--epochs", 4, "--out", old / "stopped"
    later = "--continue-from", old / "finished", "--test", old / "test.tsv", "--out", old / "next"
    run_commands([[*train, *stopped], [*train, *later]], ranks=2)
    # The release set aside 40 of the 204 edges, by their row numbers.
    assert summary_of(old / "stopped")["rows_seen"] == 4 * 164
    assert summary_of(old / "next")["test"]["mrr"] > 0.9


def test_neighbours_are_of_the_same_group(folder):
    found = mpips.load(folder / "complex").similar("003", 5)["neighbour"].to_pylist()
    assert {"003", *found} == set(ENTITIES[3::GROUPS])


def test_lists_of_neighbours_are_those_of_plain_cosines(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("mpips._answers.vectors._BLOCK_LINES", 20)
    model = mpips.load(folder / "complex")
    rows = model.vectors(ENTITIES).astype(float)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    cosines = rows @ rows.T - 3 * np.eye(len(rows))
    every = model.similar(top=3).to_pydict()
    asked, found = ([*map(ENTITIES.index, every[column])] for column in ("name", "neighbour"))
    assert sorted(asked) == sorted([*range(len(ENTITIES))] * 3)
    np.testing.assert_allclose(every["score"], cosines[asked, found], atol=1e-6)
    np.testing.assert_allclose(
        every["score"], -np.sort(-cosines)[asked[::3], :3].ravel(), atol=1e-6
    )

    names, file = ["7", "Z\u00fc 1", "007"], tmp_path / "names.txt"
    file.write_text("\r\n".join(["", *names, ""]), encoding="utf-8-sig")
    assert model.similar(file, 3) == model.similar(names, 3)
    similar = "similar", folder / "complex", "--top", 3
    printed = run_commands([[*similar, "--names", file], [*similar, "--all"]], ranks=3).stdout
    lines = [tuple(row[:2]) for row in csv.reader(printed.splitlines(), delimiter="\t")]
    some, header = model.similar(names, 3).to_pydict(), ("name", "neighbour")
    pairs = ([header, *zip(it["name"], it["neighbour"], strict=True)] for it in (some, every))
    assert lines == [line for listed in pairs for line in listed]

    file.write_text("7\nnobody\n")
    with pytest.raises(InputError, match=r"unknown name.*'nobody'"):
        model.similar(file)
    for wrong in [], ["7", "--all"]:
        with pytest.raises(click.UsageError, match="only one of these"):
            cli.main([*map(str, similar), *wrong], standalone_mode=False)


def test_many_edges_are_sampled(folder, monkeypatch):
    monkeypatch.setattr(held_out, "MOST_TESTED", 25)
    monkeypatch.setattr(held_out, "_BYTES_AT_ONCE", 500)
    found = mpips.load(folder / "complex").evaluate(folder / "valid.tsv")
    assert (found["sampled"], found["ranked_edges"]) == (True, 25) and found["mrr"] > 0.9


def test_many_workers_take_smaller_steps():
    sizes = [
        defaults(51_200, 100, None, workers, True)["batch_size"] for workers in (1, 2, 8, 1000)
    ]
    assert sizes == [400, 400, 100, 32]


def test_ranking_refuses_damaged_edges(folder, tmp_path):
    copy = shutil.copytree(folder / "dot", tmp_path / "run", symlinks=True)
    largest = max((copy / "edges").iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:-24])
    with pytest.raises(CheckpointError, match="is damaged"):
        mpips.load(copy).evaluate(folder / "test.tsv")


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
    run_commands(commands, ranks=4, nodes=nodes)
    started = mpips.load(tmp_path / "text").vectors(ENTITIES)
    np.testing.assert_allclose(started, old.vectors(ENTITIES), atol=1e-6)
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
