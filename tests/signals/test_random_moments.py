"""Each built-in model saves at a stop signal, whenever it comes. benchmarks/stops.py sends 300."""

import random

import pytest
from random_stops import RUNS, stop_repeatedly, write_inputs


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    write_inputs(folder := tmp_path_factory.mktemp("inputs"))
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_every_stop_saves_and_no_row_is_skipped_or_repeated(name, inputs):
    assert stop_repeatedly(name, inputs, stops=2, draw=random.Random(name)) == 0
