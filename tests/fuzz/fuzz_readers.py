"""The fuzz target that run.sh starts: an input's first byte picks the format of the rest."""

import sys
import tempfile
import zlib
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["mpips.data"]):
    from parser_properties import FORMATS, SAMPLES, check, check_kernels


def main(corpus):
    corpus.mkdir(exist_ok=True)
    for number, format in enumerate(FORMATS):
        for index, sample in enumerate(SAMPLES[format]):
            (corpus / f"{format}-{index}").write_bytes(bytes([number]) + sample)
    with tempfile.NamedTemporaryFile(dir=corpus.parent) as file:

        def target(data):
            # Whole readers are slow, so most inputs try only the kernels.
            if data and zlib.crc32(data) % 8 == 0:
                check(FORMATS[data[0] % len(FORMATS)], data[1:], Path(file.name))
            else:
                check_kernels(data[1:])

        atheris.Setup(sys.argv, target)
        atheris.Fuzz()


if __name__ == "__main__":
    main(Path("corpus"))
