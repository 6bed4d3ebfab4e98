from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from launcher import run_pytest

from mpips._store.table_spec import TableSpec
from mpips._transport.codec import Codec
from mpips.filters import Compress, KeyCache, Quantize


def link(*filters, dtype="float32"):
    spec = TableSpec(name="t", dtype=np.dtype(dtype), filters=filters)
    return Codec(spec, 1, (0, 1)), Codec(spec, 1, (1, 0))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 7), max_size=40))
def test_both_ends_forget_the_same_key_lists(order):
    random = np.random.default_rng(0)
    lists = [random.integers(0, 2**64, 30 * n + 1, np.uint64) for n in range(8)]
    lists[3].sort()
    worker, server = link(KeyCache(4000), Compress())
    for chosen in order:
        assert np.array_equal(server.unpack_keys(worker.pack_keys(lists[chosen])), lists[chosen])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [1, 3, 16])
@pytest.mark.parametrize(("bits", "step"), [(8, 1 / 120), (16, 2**-10)])
def test_rounding_is_close_and_has_no_bias(dtype, width, bits, step):
    random = np.random.default_rng(1)
    rows = (random.uniform(-1, 1, (37, width)) * 1e-12).astype(dtype)
    worker, server = link(Quantize(bits), dtype=dtype)
    draws = [server.unpack_rows(worker.pack_rows(rows, False), 37, width) for _ in range(400)]
    errors = (np.array(draws, np.float64) - rows) / 1e-12
    assert step / 8 < abs(errors).max() <= step
    assert abs(errors.mean(axis=0)).max() < step / 8


def test_zero_nan_and_the_largest_number_survive_rounding():
    rows = np.zeros((1, 8), np.float32)
    rows[0, :2] = np.nan, np.finfo(np.float32).max
    for bits in 8, 16:
        worker, server = link(Quantize(bits))
        back = server.unpack_rows(worker.pack_rows(rows, False), 1, 8)
        np.testing.assert_allclose(back, rows, rtol=0.01)


@pytest.mark.parametrize(
    ("filters", "dtype", "message"),
    [
        ((Quantize(),), "int32", "needs float32"),
        ((Quantize(8), Quantize(16)), "float32", "two of one kind"),
        (("compress",), "float32", "pass a list such as"),
    ],
)
def test_unusable_filters_are_refused(filters, dtype, message):
    with pytest.raises((TypeError, ValueError), match=message):
        link(*filters, dtype=dtype)


def test_on_ranks(nodes):
    run_pytest(Path(__file__).parent / "ranks", ranks=2, nodes=nodes)
