"""ONNX Runtime gives, from an exported graph, what ``predict`` gives."""

import itertools
import random

import numpy as np
import onnx
import pandas as pd
import pytest
import served_tables as tables
from launcher import FIXTURES
from numpy.testing import assert_allclose, assert_array_equal
from onnx_scoring import scores, session

import mpips
from mpips._cli import cli
from mpips._kernels.readers import cells as kernel
from mpips._onnx import graph as graphs
from mpips._onnx import ids, times
from mpips.data.columns.ids import Spelling
from mpips.data.tables.arrow import cells_from
from mpips.errors import InputError

ROWS = [{name: tables.text_of(it) for name, it in row.items()} for row in tables.rows(200, seed=1)]
MODELS = {
    "fm": {"kind": "fm", "loss": "squared"},
    "classes": {"kind": "fm", "loss": "softmax"},
    "crossed": {"loss": "poisson", "cross": ("age:city", "seen:zip", "height:flag")},
    "deep": {"kind": "deep", "loss": "squared"},
    "sampled": {
        "kind": "deep",
        "negative_rate": 0.1,
        "layers": "9,5,3",
        "same_ids": "city:visitor",
    },
}


def exported(model, folder):
    model.export(folder / "model.onnx")
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    return session(folder / "model.onnx")


def columns_of(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.mark.parametrize("options", MODELS.values(), ids=MODELS)
def test_a_graph_predicts_from_raw_columns(options, tmp_path):
    model = tables.model(**options)
    graph = exported(model, tmp_path)
    rows = [*ROWS, dict.fromkeys(ROWS[0], ""), ROWS[0] | {"age": "inf", "height": "-1e300"}]
    prediction, *probabilities = scores(graph, columns_of(rows))

    assert {it.name: it.shape for it in graph.get_inputs()} == {
        name: ["N"] for name in ROWS[0] if name not in tables.LABELS.values()
    }
    assert graph.get_outputs()[0].name == "prediction"
    if probabilities:
        assert_array_equal(prediction, model.predict(rows))
        assert_allclose(-np.sort(-probabilities[0]), model.predict(rows, top=3)[1], 0, 1e-9)
    else:
        assert_allclose(prediction, model.predict(rows), 0, 1e-7)
    assert scores(graph, columns_of(rows[-2:-1]))[0] == prediction[-2]


def test_a_cell_that_a_graph_cannot_read_gives_nan(tmp_path):
    model = tables.model()
    read = [
        {"city": " Sa\u0303o\u00a0Paulo\t"},
        {"city": "東京(西\uff09"},
        {"tags": "['red', 'é', '7.0']"},
        {"tags": '["red","blue"]'},
        {"tags": "[red, blue 7]"},
        {"tags": " red ;;NA; e\u0301"},
        {"tags": "[]"},
        {"zip": "1.006e+03"},
    ]
    unread = [
        {"city": "\u212b"},
        {"zip": "1.2e+13"},
        {"seen": "soon"},
        {"age": "1e17"},
        {"tags": "['a', \"b\"]"},
    ]
    rows = [ROWS[0] | change for change in read + unread]
    (found,) = scores(exported(model, tmp_path), columns_of(rows))

    assert_allclose(found[: len(read)], model.predict(rows[: len(read)]), 0, 1e-9)
    assert np.isnan(found[len(read) :]).all()


def test_a_32_bit_float_keeps_its_bin_as_a_double(tmp_path):
    sizes = np.arange(-30, 30) / 10
    frame = pd.DataFrame({"size": np.float32(sizes), "y": sizes})
    model = mpips.train("linear", frame, label="y", loss="squared", epochs=1, quiet=True)
    (found,) = exported(model, tmp_path).run(None, {"size": frame["size"].to_numpy(float)})

    assert_allclose(found, model.predict(frame), 0, 1e-9)
    assert_array_equal(model.predict(frame.to_dict("records")), model.predict(frame))


def through(build, cells, dtype):
    """Return the two results of a part of a graph."""
    proto = onnx.ModelProto(ir_version=9, opset_import=[onnx.helper.make_opsetid("", 20)])
    graph = graphs.Graph(proto.graph)
    results = build(graph, graph.input("cells", str))
    graph.output("read", results[0], dtype)
    graph.output("unread", results[1], bool)
    return scores(session(proto.SerializeToString()), {"cells": cells})


PLAIN = kernel.TRIM | kernel.POINT_ZERO


@pytest.mark.parametrize(
    "spelling",
    [
        Spelling(PLAIN | kernel.MISSING | kernel.TRUTH, 1),
        Spelling(PLAIN, 3, 2),
        Spelling(PLAIN, 1, 1),
        Spelling(PLAIN | kernel.AMOUNT, 1),
        Spelling(PLAIN),
        Spelling(kernel.TRIM),
        Spelling(0),
    ],
)
def test_ids_are_spelled_as_by_the_kernel(spelling):
    draw = random.Random(0)
    cells = ["".join(draw.choices("0000017.- ", k=draw.randint(0, 7))) for _ in range(1500)]
    cells += ["NA", "n/a", "None", "none", "\\N", "TRUE", "false", "1,137", "12,345,678", "x", "?"]
    cells += [
        "1e+05",
        "-1.50E+001",
        "7.500000000000000000e+12",
        "1.25e+1",
        "9e+14",
        "-0e+2",
        "1e+25",
    ]
    version = 2 if spelling.folds else 1
    rules = spelling.rules(",") if spelling.folds else (kernel.VERSION_1, 0, 0, "")
    expected = np.array(cells_from(cells).joined(b"", rules).to_pylist())
    found, unread = through(lambda *it: ids.spelled(*it, spelling, version, set()), cells, str)

    assert_array_equal(found[~unread], expected[~unread])
    assert unread.mean() < 0.5 if spelling.folds & kernel.AMOUNT else not unread.any()


CLOCKS = ["8:05", "14:05:09", "12:05:09.25", "0:00:59.123456789", "12:30 AM", "1:30:10pm"]


@pytest.mark.parametrize("order", "dm?")
def test_times_are_read_as_by_the_kernel(order):
    dates = [
        "2024-02-29",
        "1969/1/5",
        "05.01.2024",
        "13/01/2100",
        "1/2/2000",
        "1/13/2000",
        "3-3-1900",
    ]
    zones = ["", "Z", " UTC", "+01:30", " -0230", "-03"]
    clocks = [f"{clock}{zone}" for clock, zone in itertools.product(CLOCKS[:4], zones)] + CLOCKS[4:]
    cells = [*dates, *map("".join, itertools.product(dates, "T ", clocks))]
    cells += [
        "31 Jan 2024",
        "SEPTEMBER 3, 2024 1:30 pm",
        "7-oct-1999",
        " 2024-01-31 ",
        "",
        "NA",
        "-",
    ]
    cells += ["2024-13-01", "2024-01-32", "2024-01-01 25:00", "2024-01-01 10:60", "2024-01/01", "7"]
    expected, states = cells_from(cells).read("time", order)
    found, unread = through(lambda *it: times.time_seconds(*it, order), cells, float)

    assert_array_equal(unread, states > kernel.EMPTY)
    assert_allclose(found[~unread], expected[~unread], 0, 5e-7)


def test_durations_are_read_as_by_the_kernel():
    starts = ["", "-", "2 days ", "1 day, ", "-1 days +"]
    cells = [*map("".join, itertools.product(starts, [*CLOCKS, "126:00"])), "3 days", "", "5", "x"]
    expected, states = cells_from(cells).read("duration", "")
    found, unread = through(times.duration_seconds, cells, float)

    assert_array_equal(unread, states > kernel.EMPTY)
    assert_allclose(found[~unread], expected[~unread], 0, 1e-9)


def test_what_cannot_be_exact_is_refused_by_column(tmp_path):
    table = {
        "note": ["call me", "do not"] * 10,
        "day": ["2024-01-01", "2024-01-02"] * 10,
        "user": [2**60, 2**60 + 1] * 10,
        "prediction": [0.5, 1.5] * 10,
        "fine": [0.5, 1.5] * 10,
        "y": [0, 1] * 10,
    }
    model = mpips.train(
        "linear", table, label="y", text="note", categorical="day", epochs=1, quiet=True
    )

    with pytest.raises(
        InputError, match=r"'day' has .*'note' is text.*'prediction' has .*'user' has"
    ) as error:
        model.export(tmp_path / "model.onnx")
    assert "fine" not in str(error.value)
    with pytest.raises(InputError, match="ONNX is for runs of linear, fm and deep"):
        mpips.load(FIXTURES / "lda-0.1.0" / "run").export(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_large_tables_go_beside_the_graph_and_replace_only_their_like(tmp_path, monkeypatch):
    monkeypatch.setattr(graphs, "_LARGE_BYTES", 2000)
    model, data = tables.model(**MODELS["fm"]), tmp_path / "model.onnx.data"
    model.export(tmp_path / "model.onnx")
    (found,) = scores(exported(model, tmp_path), columns_of(ROWS))

    assert_allclose(found, model.predict(ROWS), 0, 1e-7)
    assert sorted(tmp_path.iterdir()) == [tmp_path / "model.onnx", data]
    data.write_text("notes")
    with pytest.raises(InputError, match="exists already"):
        model.export(tmp_path / "model.onnx")
    assert data.read_text() == "notes" and len(list(tmp_path.iterdir())) == 2


def test_numbered_features_come_as_keys_and_values(tmp_path):
    folder = FIXTURES / "linear-0.1.0"
    cli.main(["export", str(folder / "ftrl"), str(tmp_path / "model.onnx")], standalone_mode=False)
    rows = next(mpips.data.read(folder / "rows.svm"))
    is_filled = np.arange(9) < np.diff(rows.offsets)[:, None]
    keys, values = np.full(is_filled.shape, 10**9), np.zeros(is_filled.shape)
    keys[is_filled], values[is_filled] = rows.keys, rows.values
    (found,) = session(tmp_path / "model.onnx").run(None, {"keys": keys, "values": values})

    assert_allclose(found, mpips.load(folder / "ftrl").predict(folder / "rows.svm"), 0, 1e-9)


def test_a_matrix_in_its_own_units_is_one_input(tmp_path):
    X = np.random.default_rng(0).normal([2000, 0, 5], [10, 1, 0.1], (300, 3)).round(2)
    model = mpips.train("fm", (X, X[:, 0] + 9 * X[:, 1] > 2000), epochs=2, quiet=True)
    X[:5, 1] = np.nan

    assert model._trained.units
    assert_allclose(exported(model, tmp_path).run(None, {"X": X})[0], model.predict(X), 0, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "name", "label", "loss"),
    [
        ("fm", "tables/adult", "income", "logistic"),
        ("deep", "tables/adult", "fnlwgt", "squared"),
        ("linear", "clicks/amazon-access", "label", "logistic"),
    ],
)
def test_real_tables(kind, name, label, loss, data, tmp_path):
    train, test = (data / f"{name}.{part}.csv.gz" for part in ("train", "test"))
    model = mpips.train(kind, train, label=label, loss=loss, epochs=1, quiet=True)
    frame = pd.read_csv(test, dtype=str, keep_default_na=False, nrows=3000).rename(
        columns=str.strip
    )
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.05, "")
    (found,) = scores(exported(model, tmp_path), frame)

    assert_allclose(found, model.predict(frame), 0, 1e-5)
