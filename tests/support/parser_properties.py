"""What must hold for any bytes given to any reader. The fuzzer and the tests both check it."""

import re
from contextlib import suppress

import numpy as np
from cell_properties import check_cells
from splitter_properties import check_splitter

from mpips._kernels.readers import pair_fields, parsers, shuffle
from mpips.data import Columns, Pairs, detect_format, estimate_rows, read
from mpips.errors import InputError

_CRITEO_ROW = "\t".join(["1", "5", "", "-1", "260.0", *["1234"] * 9, *["68fd1e64", ""] * 13])
SAMPLES = {
    "libsvm": [
        b"+1 qid:2 7:1 0:-2.5e-1 # x\r\n\n-1\n0.5\t18446744073709551615:.5 12345678:1 ",
        b"0 1:1 22:1 333:9 4444:0 55555:1 666666:1 7777777:2 88888888:1 9:1 1234567890:1 8:1 ",
    ],
    "criteo": [f"{_CRITEO_ROW}\n{_CRITEO_ROW}\r\n".encode()],
    "ratings": [
        b'Title\nuser,item,rating\n1,"a,b",4.5\n1.000e+01,"1,234",3\n,,\n',
        b"1::02::3::4\n5::6::7::8",
        b"# x\n 1  2 3,5\n4\t5 6\n",
        b"item;rating;user\n\xc3\xa9;4,5;-1\n",
    ],
    "pairs": [b"u1,film3\n007,7\n", b"item\tuser\tclicks\na\tb\t2\nc\td\t0\n"],
    "exact ratings": [b",0,1,2\n0,007,7.0,4\n1,-1,1e5,2.5\n"],
    "edges": [b'# a\n# source target\na "b c"\n#d e\n', b"h;r;t\n1;likes;2\n;;\n3; is ;4\n"],
    "table": [
        b'Title,,\ny,a,b\n1,"x\n""y""",2020-01-31\n,,\n0,z,2021-02-03 04:05\ny,a,b\n',
        b'y;n;tags\nyes;1,5;a|b\nno;2.000,5;\nno;NA;"c"\n',
        b'a\ty\n"open\t1\n5" x\t0\n',
    ],
    "ldac": [b"Title\n2 0:1 5:2\n0\n1 3:1\n"],
    "uci": [b"2\n3\n3\n1 1 2\n1 3 1\n2 2 1\n"],
    "documents": [b"It's a Cat, a cat.\n\n\xe6\x9d\xb1 go\n", b"a b\nc\n"],
    "vectors": [b"2 2\na 1 -2e0\nb%20c .5 3\n"],
    "lines": [b"\xef\xbb\xbfa b\r\n\n\xc3\xa9\r"],
}
FORMATS = list(SAMPLES)

_NUMBER = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"


def check(format, text, path):
    """Reading fails only with an InputError, and gives the same rows however it is split."""
    path.write_bytes(text)
    check_kernels(text)
    for call in (read, detect_format, estimate_rows):
        with suppress(InputError):
            call(path)
    try:
        rows, skipped = _read(path, format, 1, skip_bad_lines=True)
    except InputError:
        return  # the whole file is refused
    assert _read(path, format, 3, skip_bad_lines=True) == (rows, skipped)
    try:
        assert _read(path, format, 1, skip_bad_lines=False) == (rows, 0)
    except InputError as error:
        assert skipped and re.search(r", line \d+: ", str(error))
    else:
        assert not skipped


def check_kernels(text):
    """The kernels alone, which is many times quicker."""
    # An array has no spare byte at its end, as bytes have, to hide an overrun.
    exact = np.frombuffer(text + b"\n", np.uint8).copy()
    libsvm = parsers.parse_libsvm(exact, True)[0]
    _check_against_python(text, libsvm)
    packed = shuffle.PackedRows()
    for arrays in (libsvm, parsers.parse_criteo(exact, ord("\t"), True)[0]):
        packed.append(*arrays)
        order = np.arange(len(packed) - len(arrays[0]), len(packed), dtype=np.uint32)
        assert all(map(np.array_equal, packed.take(order), arrays))
    check_splitter(text)
    check_cells(text)
    fields = re.split(rb"[\n;]", text)
    offsets = np.cumsum([0, *map(len, fields)], dtype=np.int32)
    joined = np.frombuffer(b"".join(fields) or b" ", np.uint8).copy()
    pair_fields.lenient_keys(offsets[:-1], offsets[1:], joined)
    pair_fields.read_plain_lines(joined.tobytes() + b"\n", ord(","), 4, (0, 2, 3))


def _read(path, format, shares, **options):
    rows, skipped = [], 0
    format = {"table": Columns(label="y"), "exact ratings": Pairs("rating")}.get(format, format)
    for share in range(shares):
        reader = read(path, format=format, batch_size=1, part=(share, shares), **options)
        for row in reader:
            if format != "lines":
                assert np.isfinite(row.labels).all() and np.isfinite(row.values).all()
                # Beside a huge count, others come in two parts, of which one is 0.
                counts = row.values != 0 if format in ("ldac", "uci", "documents") else ...
                row = row.labels.tolist(), row.keys[counts].tolist(), row.values[counts].tolist()
            rows.append(row)
        skipped += reader.skipped_lines
    return rows, skipped


def _check_against_python(text, arrays):
    labels, keys, values = [], [], []
    for line in text.split(b"\n"):
        label, *fields = re.findall(rb"[^ \t]+", line.partition(b"#")[0]) or [b""]
        features = [
            re.fullmatch(rb"0*(\d{1,20}):(%b)" % _NUMBER, field)
            for field in fields
            if not re.fullmatch(rb"(?i)qid:[^:]*", field)
        ]
        if re.fullmatch(_NUMBER, label) and all(features):
            with np.errstate(over="ignore"):
                numbers = np.float32([float(label), *(float(found[2]) for found in features)])
            indices = [int(found[1]) for found in features]
            if np.isfinite(numbers).all() and max(indices, default=0) < 2**64:
                labels += [numbers[0]]
                keys += indices
                values += list(numbers[1:])
    assert arrays[2].tolist() == keys
    found, expected = np.append(arrays[0], arrays[3]), np.float32(labels + values)
    assert found.shape == expected.shape and np.allclose(found, expected, 2e-7, 2e-45)
