"""``mpips.train`` and the answers of the model that it returns."""

import gc
import logging

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from mpi4py import MPI
from scipy import sparse

import mpips
from mpips.errors import InputError

FIRST = MPI.COMM_WORLD.rank == 0
QUICK = {"epochs": 2, "batch_size": 50}


@pytest.fixture
def people():
    random = np.random.default_rng(0)
    age, city = random.integers(18, 80, 600), random.choice(["Oslo", "Lima", "Pune"], 600)
    bought = np.where(
        (age - 50) / 5 + 2 * (city == "Lima") > random.logistic(size=600), "yes", "no"
    )
    return pd.DataFrame({"age": age, "city": city, "bought": bought})


def test_a_frame_trains_and_answers(train, people, folder, caplog):
    with caplog.at_level(logging.INFO):
        model = train("linear", people, folder, label="bought", cross=[("age", "city")], **QUICK)
    chances = model.predict(people[["city", "age"]].assign(extra=1))
    said_yes = (people.bought == "yes").to_numpy()
    assert model.classes == ["no", "yes"]
    assert model.evaluate(people)["accuracy"] == pytest.approx(np.mean((chances > 0.5) == said_yes))
    assert model.evaluate(people)["auc"] > 0.9
    assert model.evaluate((people[["age", "city"]], people.bought)) == model.evaluate(people)
    np.testing.assert_array_equal(mpips.load(folder).predict(pa.table(people)), chances)
    labels, likeliest = model.predict(people, top=1)
    np.testing.assert_array_equal(labels[:, 0] == "yes", chances > 0.5)
    np.testing.assert_allclose(likeliest[:, 0], np.maximum(chances, 1 - chances))
    assert model.predict(people[:0]).shape == (0,)
    if FIRST:
        assert "column 'city': categorical" in caplog.text
        assert "'age' and 'city': crossed" in caplog.text


def test_weights_keep_their_names_in_a_run_that_starts_from_them(train, people, folder):
    train("linear", people, folder / "old", label="bought", **QUICK)
    fewer = people[people.city != "Lima"]
    model = train("linear", fewer, label="bought", init_from=folder / "old", **QUICK)
    names = [name for keys, _ in model["weights"].scan() for name in model.names(keys)]
    assert "city=Lima" in names and None not in names


def test_one_rank_gives_one_model_from_every_kind_of_table(train, people, folder):
    people.to_csv(folder / "people.csv", index=False)
    people[["bought", "city", "age"]].to_parquet(folder / "people.parquet")
    pair = people[["age", "city"]], people.bought
    expected = train("fm", pair, **QUICK).predict(people)
    for data in (folder / "people.csv", folder / "people.parquet", people):
        model = train("fm", data, label="bought", **QUICK)
        np.testing.assert_array_equal(model.predict(data), expected)


def test_matrices_with_words_or_numbers_as_labels(train):
    random = np.random.default_rng(0)
    features = random.normal(size=(600, 3))
    words = np.array(["red", "green", "blue"])[features.argmax(axis=1)]
    model = train("linear", (sparse.csr_array(features), words), **QUICK)
    assert np.mean(model.predict(features) == words) > 0.9
    with pytest.raises(InputError, match="matrix of 2 columns"):
        model.predict(features[:, :2])

    exact = train("linear", (features, features @ [1, 2, 3] + 4), solver="darlin", loss="squared")
    np.testing.assert_allclose(exact["weights"].pull([0, 1, 2])[:, 0], [1, 2, 3], atol=0.05)
    assert exact.classes is None


def test_a_temporary_run_lasts_as_long_as_its_model(train):
    ratings = pd.DataFrame({"user": ["ann", "bob"] * 20, "item": 7, "rating": [5, 1] * 20})
    model = train("mf", ratings)
    np.testing.assert_allclose(model.predict(ratings[["user", "item"]][:2]), [5, 1], atol=0.6)
    run = model.path.parent
    assert not FIRST or run.exists()
    del model
    gc.collect()
    MPI.COMM_WORLD.Barrier()
    assert not run.exists()


def test_mistakes_raise_on_every_rank(train, people):
    matrix = np.eye(4)
    for kind, data, options, message in [
        ("tree", people, {}, "choose from linear"),
        ("linear", people, {"lable": "bought"}, "did you mean 'label'"),
        ("linear", people, {"label": "bought", "epochs": 2.5}, "--epochs"),
        ("linear", people, {}, r"--label COLUMN \(it has age, city, bought\)"),
        ("linear", people, {"text": "city"}, "--text needs --label"),
        ("linear", matrix, {}, r"give \(X, y\)"),
        ("mf", matrix, {}, "a matrix is for linear and fm"),
        ("linear", (matrix, [0, 1]), {}, "X has 4 rows"),
        ("linear", people, {"label": "bought", "valid": people, "valid_share": 0.1}, "give one"),
    ]:
        with pytest.raises(InputError, match=message):
            train(kind, data, **options)


def test_one_rank_goes_on_after_an_error_in_training(train, people):
    with pytest.raises(InputError, match="did you mean 'bought'"):
        train("linear", people, label="bougth")
    assert len(train("linear", people, label="bought", **QUICK).predict(people)) == 600


def test_useless_models_are_warned_of(train, people, caplog):
    def warnings(*arguments, **options):
        caplog.clear()
        train(*arguments, quiet=True, **QUICK | options)
        return MPI.COMM_WORLD.bcast(caplog.text)

    purchases = pd.DataFrame({"user": people.age, "item": people.city, "rating": 1})
    flipped = people.assign(bought=np.where(people.bought == "yes", "no", "yes"))
    assert "implicit feedback" in warnings("mf", purchases)
    assert "no better than a constant" in warnings("linear", people, label="bought", test=flipped)
    assert "its training logloss" in warnings("linear", people, label="bought", bias=False, l1=1e6)
    # The one step's loss is the untrained model's, which says nothing of the finished one.
    assert not warnings("linear", people, label="bought", epochs=1, batch_size=600, lr=0.05)
    assert not warnings("linear", people, label="bought", test=people[:300])
    assert "scores the training rows" in warnings("linear", people, label="bought", test=people)
