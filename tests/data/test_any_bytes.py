"""A short seeded run of the checks that `make fuzz` makes, and the inputs that have failed them."""

import random

import pytest
from parser_properties import FORMATS, SAMPLES, check

INSERTS = [*(bytes([byte]) for byte in b'\n\r\t ,;:"#-.e09\0\xff'), b"", b"9" * 20, b"\xef\xbb\xbf"]
FINDINGS = [
    ("libsvm", b"1 qid:# 0:1"),
]


@pytest.mark.parametrize("format", FORMATS)
def test_mutated_samples(tmp_path, format):
    rng = random.Random(0)
    for _ in range(200 if format in ("libsvm", "criteo", "ratings", "lines") else 40):
        text = bytearray(rng.choice(SAMPLES[format]))
        for _ in range(rng.randrange(5)):
            at = rng.randrange(len(text))
            text[at : at + rng.randrange(3)] = rng.choice(INSERTS)
        check(format, bytes(text), tmp_path / "input")


@pytest.mark.parametrize(("format", "text"), FINDINGS)
def test_findings(tmp_path, format, text):
    check(format, text, tmp_path / "input")
