"""The estimators, as scikit-learn uses them."""

import pickle
import re
import tempfile

import joblib
import numpy as np
import pandas as pd
import pytest
from launcher import ROOT, run_python
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

import mpips
from mpips.errors import InputError
from mpips.sklearn import Classifier, Regressor

RANDOM = np.random.default_rng(0)
X = pd.DataFrame({"y": RANDOM.normal(size=300), "city": RANDOM.choice(["Oslo", "Lima"], 300)})
X.index.name = "row"
AMOUNTS = (X.y + 4 * (X.city == "Oslo")).to_numpy()
LABELS = np.where(AMOUNTS > 2, " high", "007")


@pytest.fixture(autouse=True)
def leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(tmp_path.glob("mpips*"))


def test_a_frame_is_trained_on_as_by_train():
    estimator = Regressor("fm", epochs=2, rank=2).fit(X, AMOUNTS)
    table = X.reset_index(drop=True).assign(amount=AMOUNTS)
    model = mpips.train("fm", table, "run", label="amount", loss="squared", epochs=2, rank=2)

    assert_array_equal(estimator.predict(X), model.predict(table))
    assert_array_equal(pickle.loads(pickle.dumps(estimator)).predict(X), model.predict(table))
    assert estimator.predict(X.iloc[0].to_dict()) == model.predict(table)[0]
    with pytest.warns(UserWarning, match="feature names"):
        assert_array_equal(estimator.predict(X.to_numpy()), model.predict(table))


def test_a_search_over_a_pipeline_sets_options_that_were_not_given():
    encoder = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    pipeline = make_pipeline(encoder, Classifier(epochs=2))
    search = GridSearchCV(pipeline, {"classifier__l1": [1e6, 0]}, cv=2, error_score="raise")
    with joblib.parallel_config("threading", n_jobs=2):
        search.fit(X, LABELS)

    assert search.best_params_ == {"classifier__l1": 0} and search.score(X, LABELS) > 0.95
    assert search.classes_.tolist() == [" high", "007"]


@pytest.mark.parametrize(
    "features", [X[["city"]], np.ones((300, 1)), sparse.eye(300).tocsc()[:, :1]]
)
def test_rows_count_by_their_weights(features):
    labels = np.arange(300) % 2
    estimator = Classifier(epochs=2).fit(features, labels, sample_weight=1 + 3 * labels)

    assert_allclose(estimator.predict_proba(features).mean(axis=0), [0.2, 0.8], atol=0.04)


def test_a_deep_classifier_has_a_column_for_each_class():
    labels = np.digitize(AMOUNTS, [0, 2]) * 10
    estimator = Classifier("deep", epochs=3, valid=(X[:50], labels[:50])).fit(X, labels)

    assert estimator.predict_proba(X).shape == (300, 3) and estimator.score(X, labels) > 0.8


def test_options_are_parameters():
    estimator = Classifier("fm", rank=4)
    estimator.rank = 6

    assert clone(estimator).get_params() == {"kind": "fm", "rank": 6} and estimator.rank == 6
    assert repr(estimator) == "Classifier(kind='fm', rank=6)"


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Classifier(epoch=3), "did you mean 'epochs'"),
        (Classifier(loss="squared"), "logistic or softmax"),
        (Regressor(out="run"), "each fit starts anew"),
        (Regressor("lda"), "predicts no label"),
        (Regressor(valid="valid.csv"), r"valid=\(X, y\)"),
    ],
)
def test_a_wrong_option_is_refused(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, AMOUNTS > 2)


def test_a_failed_fit_leaves_no_old_model_under_new_classes():
    estimator = Classifier(epochs=1).fit(X, LABELS)
    with pytest.raises(InputError):
        estimator.set_params(epochs=-1).fit(X, AMOUNTS > 2)

    with pytest.raises(NotFittedError):
        estimator.predict(X)


def test_scikit_learn_is_optional():
    program = "import sys; sys.modules['sklearn'] = None; import mpips; mpips.sklearn"

    assert "pip install 'mpips[sklearn]'" in run_python("-c", program, status=1).stderr


@pytest.mark.slow
def test_fits_run_in_other_processes(monkeypatch, tmp_path):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    estimator = Regressor(epochs=2)
    expected = cross_val_score(estimator, X, AMOUNTS, cv=2)

    assert_array_equal(cross_val_score(estimator, X, AMOUNTS, cv=2, n_jobs=2), expected)
    joblib.externals.loky.get_reusable_executor().shutdown()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Skipping check check_array_api_input")
@pytest.mark.parametrize("estimator", [Classifier(epochs=2), Regressor(epochs=2)], ids=repr)
def test_only_the_checks_that_the_manual_lists_fail(estimator):
    listed = set(re.findall(r"`(check_\w+)`", (ROOT / "docs/guide/serving.md").read_text()))
    results = check_estimator(estimator, on_fail=None)

    assert len(results) > 50
    assert {it["check_name"] for it in results if it["status"] == "failed"} == listed
