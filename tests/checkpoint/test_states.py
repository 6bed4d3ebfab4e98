import random
from collections import Counter

import h5py
import numpy as np
import pytest

from mpips._checkpoint import DamagedError, States, write_state
from mpips.errors import CheckpointError


def round_trip(state, folder):
    return States(folder, [write_state(folder, 0, state)])[0]


class Schedule:
    def state_dict(self):
        return {"epoch": 3, "seen": Counter({7: 2})}


def test_plain_values_keep_their_types(tmp_path):
    state = {
        "json": [None, True, 1, -0.1, float("inf"), "é\0\udc80", {"dict": 1, "array": []}],
        "huge": [2**64, -(2**127), 10**5000],
        "keys": {1: "a", (2, "b"): {}, None: b"\0\xff", 2**64 - 1: b""},
        "collections": [(), {1}, frozenset("a")],
        "random": random.Random(1).getstate(),
    }
    assert round_trip(state, tmp_path) == state
    back = round_trip({"schedule": Schedule(), "flag": True}, tmp_path)
    assert back == {"schedule": {"epoch": 3, "seen": {7: 2}}, "flag": True}
    assert back["flag"] is True


@pytest.mark.parametrize(
    "value",
    [
        np.arange(24, dtype=np.float16).reshape(2, 3, 4).T,
        np.arange(10, dtype=">i4")[::3],
        np.zeros((0, 5)),
        np.array(2.5),
        np.array([True, False]),
        np.array(["a", "bcé"]),
        np.array([1j]),
        np.array(["2020-01-02"], "datetime64[D]"),
        np.ones(3, [("a", "u8"), ("b", "f4", (2,))]),
        np.uint64(2**64 - 1),
        np.float64(0.1),
        np.str_("word"),
    ],
    ids=lambda value: f"{value.dtype.str}{value.shape}",
)
def test_numpy_values_come_back_alike(value, tmp_path):
    back = round_trip({"value": value}, tmp_path)["value"]
    assert type(back) is type(value)
    np.testing.assert_array_equal(back, value, strict=True)
    assert np.isscalar(back) or back.flags.writeable


def test_very_many_arrays_make_a_valid_hdf5_file(tmp_path):
    back = round_trip({i: np.full(3, i) for i in range(1500)}, tmp_path)
    assert all((back[i] == i).all() for i in range(1500))
    with h5py.File(tmp_path / "worker-00000.h5") as file:
        assert sum(data[0] for data in file["arrays"].values()) == sum(range(1500))


@pytest.mark.parametrize("kind", [np.random.PCG64, np.random.MT19937, np.random.Philox])
def test_a_random_generator_continues(kind, tmp_path):
    first, second = kind(1), kind(2)
    second.state = round_trip({"rng": first.state}, tmp_path)["rng"]
    assert first.random_raw() == second.random_raw()


@pytest.mark.torch
@pytest.mark.slow
def test_tensors_become_arrays(tmp_path):
    import torch

    layer = torch.nn.Linear(2, 3)
    state = {"layer": layer, "weight": layer.weight, "half": torch.ones(2, dtype=torch.bfloat16)}
    back = round_trip(state, tmp_path)
    np.testing.assert_array_equal(back["layer"]["weight"], layer.weight.detach().numpy())
    np.testing.assert_array_equal(back["weight"], back["layer"]["weight"])
    assert back["half"].tolist() == [1, 1]


def test_anything_else_is_refused_by_name(tmp_path):
    with pytest.raises(CheckpointError, match=r"ps.state\['a'\]\[1\] cannot be saved: .* object"):
        write_state(tmp_path, 0, {"a": [1, object()]})
    with pytest.raises(CheckpointError, match="Python objects"):
        write_state(tmp_path, 0, {"a": np.array([None])})
    loop = {}
    loop["loop"] = loop
    with pytest.raises(CheckpointError, match="contains itself"):
        write_state(tmp_path, 0, loop)


def test_states_are_a_sequence_that_is_read_on_demand(tmp_path):
    states = States(tmp_path, [write_state(tmp_path, i, s) for i, s in enumerate([{}, {"a": 1}])])
    assert states == [{}, {"a": 1}] and states[-1:] == [{"a": 1}] and not States()
    (tmp_path / "worker-00001.h5").unlink()
    assert states[0] == {}
    with pytest.raises(DamagedError, match="worker-00001"):
        states[1]
