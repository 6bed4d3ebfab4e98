"""A value has one key and one name, however it is stored."""

import datetime
import decimal
import uuid

import numpy as np
import pyarrow as pa
import pytest

from mpips.data import hash_strings, read_ids

UUID = uuid.UUID(int=2**100 + 12345)
MORNING = datetime.datetime(2024, 1, 31, 8, 30)


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("7", [" 7", "7.0", 7, 7.0, decimal.Decimal("7.000"), pa.array([7], pa.uint8())]),
        ("-100000", ["-1e+05", "-1.000000000000000000e+05", -100000, np.float32(-1e5)]),
        ("4006381333000", ["4006381333000", 4006381333000.0]),
        (str(2**64 - 1), [pa.array([2**64 - 1], pa.uint64())]),
        ("0.1", [0.1, np.float32(0.1)]),
        ("007", ["007", b"007", pa.array(["007"]).dictionary_encode()]),
        ("3.10", ["3.10", decimal.Decimal("3.10")]),
        ("NA", ["NA"]),
        ("K\u00f6ln", ["Ko\u0308ln\u00a0"]),
        (str(UUID), [str(UUID), pa.array([UUID.bytes], pa.binary(16))]),
        (str(MORNING), [pa.array([MORNING], pa.timestamp(unit)) for unit in ("s", "ms", "ns")]),
        ("2024-01-31", [MORNING.date(), MORNING.replace(hour=0, minute=0)]),
        ("08:30:00", [MORNING.time(), pa.array([30600], pa.duration("s"))]),
        ("", ["", None, float("nan"), pa.array([None], pa.int64()), pa.array([None], pa.bool_())]),
    ],
)
def test_a_value_has_one_name(name, stored):
    for value in stored:
        array = value if isinstance(value, pa.Array) else pa.array([value])
        ids = read_ids(pa.concat_arrays([array] * 3)[1:])
        assert ids.names().to_pylist() == [name] * 2
        assert ids.keys.tolist() == hash_strings([name] * 2).tolist()
        assert (ids.missing.tolist(), ids.rounded.tolist()) == ([not name] * 2, [False] * 2)


def test_rounded_ids_are_marked():
    assert read_ids(pa.array([2.0**53 - 1, 2.0**53, None])).rounded.tolist() == [0, 1, 0]
    assert read_ids(pa.array(np.float32([2**24 - 1, 2**24]))).rounded.tolist() == [0, 1]
    texts = ["1.23457E+15", "1.152921504606847e+18", "1e+12", "12e34", str(2**70)]
    assert read_ids(texts).rounded.tolist() == [1, 1, 0, 0, 0]


def test_plain_whole_numbers_may_be_their_own_keys():
    named = []
    ids = read_ids([0, "7.0", 2**64 - 1, 2**64, "007", -5, "a"], numbers_as_keys=True)
    others = [str(2**64), "007", "-5", "a"]
    assert ids.keys.tolist() == [0, 7, 2**64 - 1, *hash_strings(others).tolist()]
    ids.name(lambda spell, keys: named.extend(spell(np.arange(len(keys))).to_pylist()))
    assert named == others
