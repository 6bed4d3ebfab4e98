"""Implicit feedback, recommendations, neighbours and vectors, against a plain NumPy ranking."""

import csv
import json
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import real, run_commands, train
from launcher import FIXTURES, run_mpips, run_python
from planted import summary_of
from planted_pairs import draw_pairs
from references import LOWEST_RECALL

import mpips
from mpips._cli import cli
from mpips._models.mf.als import held_out
from mpips._models.mf.als.defaults import default_rank
from mpips._models.mf.als.objective import Census
from mpips._models.mf.matrix import collect
from mpips.errors import InputError

RELEASED = FIXTURES / "mf-0.1.0"
# User 7 and item 007 are the same number. Other items are text, some of it awkward.
ITEMS = [f"{n:03d}" for n in range(40)] + [f"Bj\u00f6rk, no. {n}" for n in range(40)]
ON_SALE = ITEMS[30:50]
IMPLICIT = "--implicit", "--rank", 6, "--balance", 0.5
EXPLICIT = "--rank", 3, "--epochs", 20, "--seed", 4, "--consistency", "bsp"  # so not by timing


def write(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def items_of(path):
    items = defaultdict(set)
    with open(path, encoding="utf-8") as file:
        for user, item, *_ in csv.reader(file):
            items[user].add(item)
    return items


def rows_of(table):
    return list(zip(*table.to_pydict().values(), strict=True))


def plain_ranking(model, user, hidden):
    items = [item for item in ITEMS if item not in hidden]
    products = model.vectors(items).astype(float) @ model.vectors(user, "users")
    return [(items[place], products[place]) for place in np.argsort(-products)]


def plain_metrics(model, folder):
    seen, recalls, ndcgs = items_of(folder / "train.csv"), [], []
    for user, truth in items_of(folder / "test.csv").items():
        best = plain_ranking(model, user, seen[user])[:20] if seen[user] else []
        hits = [place for place, (item, _) in enumerate(best) if item in truth]
        ideal = sum(1 / np.log2(place + 2) for place in range(min(20, len(truth))))
        recalls.append(len(hits) / len(truth))
        ndcgs.append(sum(1 / np.log2(place + 2) for place in hits) / ideal)
    return {"recall_at_20": np.mean(recalls), "ndcg_at_20": np.mean(ndcgs), "users": len(recalls)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds data, runs that three ranks have trained, and what they then printed."""
    folder = tmp_path_factory.mktemp("recommend")
    users, items = draw_pairs(3000, users=200, items=len(ITEMS), tastes=8)
    rows = [(u, ITEMS[i], 1 + (u + i) % 5) for u, i in zip(users, items, strict=True)]
    write(folder / "train.csv", rows[:2500] + rows[:50])
    write(folder / "test.csv", [*rows[2500:], ("stranger", ITEMS[0], 1), (0, "new", 1)])
    (folder / "sale.txt").write_text("\n".join(ON_SALE), encoding="utf-8")
    write(folder / "guests.csv", [("city", "user"), ("Oslo", 5), ("Rome", "guest")])
    lists = "--users", folder / "guests.csv", "--items", folder / "sale.txt"
    files, run = (folder / "train.csv", folder / "test.csv"), folder / "implicit"
    commands = [
        train(files, run, *IMPLICIT, model="mf"),
        train(files, folder / "explicit", *EXPLICIT, model="mf"),
        ["recommend", run, "--top", 70, "--exclude", files[0]],
        ["similar", run, "007", ITEMS[50], "--top", 5],
        ["recommend", run, *lists, "--top", 2, "--fallback", "popular"],
    ]
    printed = run_commands(commands, ranks=3).stdout
    (folder / "printed.txt").write_text(printed, encoding="utf-8")
    return folder


def printed_table(folder, header, count):
    lines = (folder / "printed.txt").read_text(encoding="utf-8").splitlines()
    cells = [line.split("\t") for line in lines[lines.index(header) + 1 :][:count]]
    return [(first, second, float(np.float32(score))) for first, second, score in cells]


def test_the_metrics_are_those_of_a_plain_ranking(folder):
    model = mpips.load(folder / "implicit")
    expected = plain_metrics(model, folder) | {"unknown_users": 1, "sampled": False}
    assert summary_of(folder / "implicit")["test"] == pytest.approx(expected)
    assert model.evaluate(folder / "test.csv") == pytest.approx(expected)
    assert expected["recall_at_20"] > 0.6  # by chance it would be 0.3


def test_many_users_are_sampled(folder, monkeypatch):
    monkeypatch.setattr(held_out, "MOST_USERS", 80)
    found = mpips.load(folder / "implicit").evaluate(folder / "test.csv")
    assert found["sampled"] and 60 < found["users"] < 100


def test_recommendations_are_those_of_a_plain_ranking(folder):
    model, seen = mpips.load(folder / "implicit"), items_of(folder / "train.csv")
    expected = [
        (user, item, pytest.approx(score, abs=1e-6))
        for user in sorted(seen, key=int)
        for item, score in plain_ranking(model, user, seen[user])[:70]
    ]
    table = model.recommend(top=70, exclude=folder / "train.csv")
    assert rows_of(table) == expected
    assert printed_table(folder, "user\titem\tscore", len(table)) == rows_of(table)
    np.testing.assert_array_equal(model.predict(table.select(["user", "item"])), table["score"])


@pytest.mark.parametrize("run", ["explicit", RELEASED / "stopped"])
def test_models_of_ratings_recommend_what_they_predict_highest(folder, run):
    model = mpips.load(folder / run)
    everything = model.recommend(top=10**9)
    shape = len(model["users"]), len(model["items"])
    predicted = model.predict(everything.select(["user", "item"]))
    np.testing.assert_allclose(everything["score"], predicted, atol=1e-5)
    assert (np.diff(predicted.reshape(shape)) < 1e-5).all()
    assert run != "explicit" or set(everything["item"].to_pylist()) == set(ITEMS)


@pytest.mark.parametrize(("run", "closeness"), [("implicit", 0.03), ("explicit", 0.25)])
def test_a_history_serves_a_new_user_like_the_old_one_that_it_copies(folder, run, closeness):
    model = mpips.load(folder / run)
    with open(folder / "train.csv", encoding="utf-8") as file:
        copy = [("new", *row[1:]) for row in csv.reader(file) if row[0] == "3"]
    write(folder / "history.csv", [*copy, ("new", "unknown", 1), ("lost", "unknown", 1)])
    new = rows_of(model.recommend(top=99, history=folder / "history.csv"))
    old = rows_of(model.recommend(3, top=99, exclude=folder / "train.csv"))
    assert {user for user, _, _ in new} == {"new"}
    assert {i: s for _, i, s in new} == pytest.approx({i: s for _, i, s in old}, abs=closeness)
    both = model.recommend(["new", 5], top=1, history=folder / "history.csv")
    assert both["user"].to_pylist() == ["new", "5"]


def test_a_rating_that_a_history_repeats_is_not_added_up(folder):
    write(folder / "again.csv", [("once", ITEMS[0], 3), *[("often", ITEMS[0], 3)] * 10])
    table = mpips.load(folder / "explicit").recommend(top=1, history=folder / "again.csv")
    once, often = (score for _, _, score in rows_of(table))
    assert often == pytest.approx(once, abs=0.6)


def test_users_come_from_a_file_in_its_order(folder):
    (folder / "users.txt").write_bytes(b'\xef\xbb\xbfUser ID\r\n 12\r\n\r\n"7"\r\n12\r\n')
    table = mpips.load(folder / "implicit").recommend(folder / "users.txt", top=2)
    assert table["user"].to_pylist() == ["12", "12", "7", "7"]


@pytest.mark.parametrize(
    "text", ["city,user_id\nOslo,12\nRome,7\n", "12\tOslo\n7\tRome\n", ",id,age\n0,12,5\n1,7,6\n"]
)
def test_users_come_from_a_table_with_more_columns(folder, tmp_path, text):
    (tmp_path / "users.csv").write_text(text)
    pq.write_table(frame := pa.table({"age": [5, 6], "user": [12, 7]}), tmp_path / "users.parquet")
    for users in (tmp_path / "users.csv", tmp_path / "users.parquet", frame, frame.to_pandas()):
        table = mpips.load(folder / "implicit").recommend(users, top=1)
        assert table["user"].to_pylist() == ["12", "7"]


def test_a_list_of_items_limits_the_candidates(folder, caplog):
    model, seen = mpips.load(folder / "implicit"), items_of(folder / "train.csv")
    expected = [
        ("3", item, pytest.approx(score, abs=1e-6))
        for item, score in plain_ranking(model, "3", seen["3"] | set(ITEMS).difference(ON_SALE))
    ]
    for items in ([*ON_SALE, "gone"], folder / "sale.txt", str(folder / "sale.txt")):
        assert (
            rows_of(model.recommend(3, 99, items=items, exclude=folder / "train.csv")) == expected
        )
    assert "'gone'; they cannot be recommended" in caplog.text
    with pytest.raises(InputError, match="unknown name"):
        model.recommend(3, items=["gone"])


@pytest.mark.parametrize("run", ["implicit", "explicit"])
def test_unknown_users_can_fall_back_on_popular_items(folder, run):
    with open(folder / "train.csv", encoding="utf-8") as file:
        pairs = [(user, item) for user, item, _ in csv.reader(file)]
    counts = Counter(item for _, item in (set(pairs) if run == "implicit" else pairs))
    first, *others = sorted(ON_SALE, key=counts.get, reverse=True)
    model, bought = mpips.load(folder / run), pa.table({"user": ["guest"], "item": [first]})
    rows = rows_of(
        model.recommend(["guest", 3], 4, items=ON_SALE, exclude=bought, fallback="popular")
    )
    assert [row[2:] for row in rows[:4]] == [(counts[item], True) for item in others[:4]]
    assert all(user == "guest" and counts[item] == count for user, item, count, _ in rows[:4])
    assert rows[4:] == [(*row, False) for row in rows_of(model.recommend(3, 4, items=ON_SALE))]


def test_the_flags_give_what_python_does(folder):
    lists = {"users": folder / "guests.csv", "items": folder / "sale.txt"}
    table = mpips.load(folder / "implicit").recommend(top=2, fallback="popular", **lists)
    lines = (folder / "printed.txt").read_text(encoding="utf-8").splitlines()
    printed = [line.split("\t") for line in lines[lines.index("\t".join(table.column_names)) + 1 :]]
    expected = [[user, item, str(marked).lower()] for user, item, _, marked in rows_of(table)]
    assert [[*cells[:2], cells[3]] for cells in printed] == expected
    assert [cells[3] for cells in printed] == ["false"] * 2 + ["true"] * 2


def test_the_default_rank_follows_the_groups_and_the_memory():
    users, items = np.indices((6000, 10), np.uint64).reshape(2, -1)
    items, ones = users % 100 * 10 + items, np.ones(len(users), np.float32)
    sides = collect([(users, items, ones)]), collect([(items, users, ones)])
    census = Census.of(None, sides)
    assert census.groups == 100
    assert 100 < default_rank(census, 1 << 30) <= 200
    assert 0 < default_rank(census, 1 << 20) * 4 * 7000 < 1 << 20
    assert default_rank(census._replace(groups=3), 1 << 30) == 64


def test_the_loss_is_that_of_the_objective_written_out(tmp_path):
    users, items = draw_pairs(600, users=40, items=32, tastes=4)
    settings = {"rank": 5, "alpha": 3, "l2": 4, "balance": 0.6, "epochs": 60}
    model = mpips.train("mf", {"user": users, "item": items}, implicit=True, **settings)
    left, right = model["users"].pull(np.arange(40)), model["items"].pull(np.arange(32))
    scores, sizes = left @ right.T, (np.bincount(users), np.bincount(items))
    of_users, of_items = (size / size.mean() for size in sizes)
    weights = (sizes[0][users] * sizes[1][items]) ** -0.3
    weights *= 3 / np.exp(np.log(weights).mean())
    loss = of_users**0.6 @ scores**2 @ of_items**-0.2 + weights @ (scores[users, items] - 1) ** 2
    loss += 4 * (of_users**0.2 @ left**2 + of_items**0.2 @ right**2).sum()
    assert model.summary["loss"] == pytest.approx(loss / weights.sum(), rel=1e-3)


def test_neighbours_are_those_of_plain_cosines(folder):
    model, expected = mpips.load(folder / "implicit"), []
    directions = model.vectors(ITEMS) / np.linalg.norm(model.vectors(ITEMS), axis=1, keepdims=True)
    for place in (7, 50):
        cosines = directions @ directions[place]
        nearest = np.argsort(-cosines)[1:6]
        expected += [(ITEMS[place], ITEMS[n], pytest.approx(cosines[n], abs=1e-6)) for n in nearest]
    assert rows_of(model.similar(["007", ITEMS[50]], top=5)) == expected
    assert printed_table(folder, "name\tneighbour\tscore", 10) == expected


def test_an_unknown_name_is_told(folder):
    model = mpips.load(folder / "implicit")
    for ask in (model.recommend, model.similar, model.vectors):
        with pytest.raises(InputError, match=r"unknown names in table .*'nobody', '999'"):
            ask(["7", "nobody", 999])
    with pytest.raises(InputError, match=r"has no table 'films'.*items"):
        model.similar("007", table="films")


def test_names_and_vectors_are_exported(folder):
    model = mpips.load(folder / "implicit")
    for name in ("items.vec", "all.parquet"):
        cli.main(["export", str(folder / "implicit"), str(folder / name)], standalone_mode=False)
    header, *lines = (folder / "items.vec").read_text(encoding="utf-8").splitlines()
    written = {word: np.float32(row) for word, *row in map(str.split, lines)}
    assert header == "80 6"
    in_order = [written[item.replace(" ", "_")] for item in ITEMS]
    np.testing.assert_array_equal(in_order, model.vectors(ITEMS))
    table = pq.read_table(folder / "all.parquet").to_pandas().set_index(["table", "name"])
    np.testing.assert_array_equal(table.loc["items"].loc[ITEMS, "value0":], model.vectors(ITEMS))
    assert set(table.loc["users"].index) == set(items_of(folder / "train.csv"))


OWN_MODEL = """
import sys, mpips

def work(ps):
    rows = [[1, 0], [2, 1], [0, 3], [0, 0]]
    ps.table("words", dim=2).put(ps.name_keys(["a b", "a_b", "c", "d"]), rows)
    ps.table("numbered", dim=2).put([5, 6, 7, 8], rows)
    ps.name_keys(["6", "seven"], keys=[5, 7])
    ps.table("plain", dim=2, key_range=mpips.KeyRange(0, 4)).put([0, 1, 2, 3], rows)

mpips.run(work, checkpoint_dir=sys.argv[1], server_memory="32M")
"""


def test_tables_of_ones_own_have_neighbours(tmp_path):
    run_python("-c", OWN_MODEL, tmp_path / "run")
    model = mpips.load(tmp_path / "run")
    assert model.similar("c", 2, table="words")["neighbour"][0].as_py() == "a_b"
    assert model.vectors(["6", "seven", 8], "numbered").tolist() == [[1, 0], [0, 3], [0, 0]]
    assert rows_of(model.similar(2, 1, table="plain")) == [("2", "1", pytest.approx(0.2**0.5))]
    with pytest.raises(InputError, match="unknown name"):
        model.vectors("c", "plain")
    with pytest.raises(InputError, match="choose with --table"):
        model.similar("c")
    flags = "export", tmp_path / "run", tmp_path / "w.vec", "--table", "words"
    cli.main(list(map(str, flags)), standalone_mode=False)
    assert {"a%20b 1 0", "a_b 2 1"} < set((tmp_path / "w.vec").read_text().splitlines())


@pytest.mark.slow
def test_the_model_depends_neither_on_the_workers_nor_on_a_restart(folder, tmp_path):
    files, flags = (folder / "train.csv", folder / "test.csv"), (*IMPLICIT, "--epochs")
    run_commands([train(files, tmp_path / "run", *flags, 3, model="mf")])
    validated = train(files, tmp_path / "validated", *IMPLICIT, "--patience", 1, model="mf")
    commands = [train(files, tmp_path / "run", *flags, 6, model="mf"), validated]
    run_commands(commands, ranks=2, nodes=2)
    found, expected = (mpips.load(run) for run in (tmp_path / "run", folder / "implicit"))
    np.testing.assert_allclose(found.vectors(ITEMS), expected.vectors(ITEMS), atol=2e-3)

    summary, model = summary_of(tmp_path / "validated"), mpips.load(tmp_path / "validated")
    epochs = map(json.loads, (tmp_path / "validated" / "metrics.jsonl").read_text().splitlines())
    assert summary["valid"]["ndcg_at_20"] == max(epoch["valid"]["ndcg_at_20"] for epoch in epochs)
    assert plain_metrics(model, folder)["ndcg_at_20"] == pytest.approx(
        summary["test"]["ndcg_at_20"]
    )


@pytest.mark.slow
def test_a_bad_line_in_one_share_ends_all_ranks_with_one_message(folder):
    (folder / "bad.csv").write_text("1,2\n" * 99_999 + "1,\n")
    flags = "recommend", folder / "implicit", "--exclude", folder / "bad.csv"
    done = run_mpips(*flags, ranks=2, status=2)
    assert (done.stdout, done.stderr.count("line 100000")) == ("", 1)


@pytest.mark.slow
def test_defaults_on_play_counts(data, tmp_path):
    run_commands([train(real(data, "lastfm"), tmp_path, "--implicit", model="mf")])
    assert summary_of(tmp_path)["test"]["recall_at_20"] >= LOWEST_RECALL
