"""The store and the clock board under ThreadSanitizer.

The threads are in C, because the sanitizer would take Python's GIL for a lock that guards them.
"""

import platform
from pathlib import Path

import pytest
from launcher import ROOT, run

pytestmark = pytest.mark.slow
RACE_FOUND = 66


@pytest.fixture(scope="module")
def stress(tmp_path_factory):
    program = tmp_path_factory.mktemp("races") / "stress"
    headers = [f"-I{folder}" for folder in (ROOT / "cython_ext").iterdir()]
    # The loader would choose a clone before the sanitizer has started.
    flags = ["-fsanitize=thread", "-O1", "-g1", "-D_GNU_SOURCE", "-DMPIPS_WIDEST=0", *headers]
    run(["gcc", *flags, Path(__file__).with_name("stress.c"), "-o", program, "-lm"])
    # The sanitizer's own memory needs addresses that new kernels may give away at random.
    command = ["setarch", platform.machine(), "--addr-no-randomize", program]
    settings = {"TSAN_OPTIONS": f"halt_on_error=1 exitcode={RACE_FOUND}"}
    return lambda *header, status: run([*command, *header], env=settings, status=status)


def test_threads_share_the_store_and_the_board_without_a_race(stress):
    assert not stress(status=0).stderr


@pytest.mark.parametrize("header", ["shard.h", "row_pool.h", "arena.h", "ledger.h", "signals.h"])
def test_a_race_is_found_when_a_header_loses_its_locks(stress, header):
    assert "data race" in stress(header, status=RACE_FOUND).stderr
