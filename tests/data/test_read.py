import gzip
import math
import os
import random

import numpy as np
import pytest
from xopen import xopen

from mpips.data import hash_strings, read
from mpips.data.files import blocks
from mpips.errors import InputError

ODDITIES = (
    b"\xef\xbb\xbf# a comment: with a colon\r\n"
    b"+1 qid:3 7:1 0:-2.5e-1 3:0 #docid = 4:5\r\n"
    b"\r\n"
    b"-1\n"
    b"  0.5\t18446744073709551615:.5  9007199254740993:2. \r"
    b"2 5:1 5:1  6:1#tight\n"
    b"   \n"
    b"0 12345678:3"
)
ODD_ROWS = [
    (1, [7, 0, 3], [1, -0.25, 0]),
    (-1, [], []),
    (0.5, [2**64 - 1, 2**53 + 1], [0.5, 2]),
    (2, [5, 5, 6], [1, 1, 1]),
    (0, [12345678], [3]),
]


def rows_of(paths, **options):
    return [
        (row.labels[0], row.keys.tolist(), row.values.tolist())
        for batch in read(paths, **options)
        for row in (batch[index : index + 1] for index in range(len(batch)))
    ]


def saved(tmp_path, text, name="rows.svm"):
    with xopen(tmp_path / name, "wb", threads=0) as file:
        file.write(text)
    return tmp_path / name


@pytest.mark.parametrize("suffix", ["", ".gz", ".bz2", ".xz", ".zst"])
def test_libsvm_oddities_give_the_same_rows_when_split_at_every_byte(tmp_path, suffix):
    path = saved(tmp_path, ODDITIES, "rows" + suffix).rename(tmp_path / "no-telling-name")
    for n in (1, 2, 3, len(ODDITIES), 2 * len(ODDITIES)):
        assert [row for i in range(n) for row in rows_of(path, part=(i, n))] == ODD_ROWS


@pytest.mark.parametrize("size", range(1, 24))
def test_blocks_may_end_anywhere(tmp_path, monkeypatch, size):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", size)
    assert rows_of(saved(tmp_path, ODDITIES), batch_size=2) == ODD_ROWS
    with pytest.raises(InputError, match="line 9: "):
        rows_of(saved(tmp_path, ODDITIES + b"\r\nx"))


def test_runs_of_short_entries_are_read_whatever_breaks_them(tmp_path):
    draw, rows, lines = random.Random(0), [], []
    for _ in range(400):
        digits = draw.choice([3, 8, 9, 19])
        keys = [draw.randrange(10 ** draw.randint(1, digits)) for _ in range(draw.randrange(30))]
        values = draw.choices([0, 1, 9, 10, 0.5], [5, 40, 5, 1, 1], k=len(keys))
        gaps = draw.choices([" ", "  ", "\t"], [50, 1, 1], k=len(keys))
        rows.append((1, keys, values))
        lines.append("1" + "".join(map("{}{}:{}".format, gaps, keys, values)))
        lines[-1] += draw.choice(["", " ", " #1:1 2:1 3:1 4:1 5:1 "])
    assert rows_of(saved(tmp_path, "\n".join(lines).encode())) == rows


def test_a_wrong_byte_is_found_anywhere_among_short_entries(tmp_path):
    line = b"1 1:1 22:1 333:1 4444:1 55555:1 666666:1 7777777:1 88888888:1 999999999:1 1:1\n"
    spoiled = [
        line[:place] + wrong + line[place + 1 :]
        for place in range(len(line) - 1)
        for wrong in (b"/", b";", b"!", b"\xb1")
    ]
    reader = read(saved(tmp_path, line + b"".join(spoiled)), format="libsvm", skip_bad_lines=True)
    assert (sum(map(len, reader)), reader.skipped_lines) == (1, len(spoiled))


def test_numbers_equal_pythons(tmp_path):
    rng = random.Random(0)
    keys = [rng.randrange(2 ** rng.randint(1, 64)) for _ in range(5000)]
    values = [
        format(
            rng.uniform(-1, 1) * 10 ** rng.uniform(-44, 38), rng.choice(["", ".3e", ".60f", "G"])
        )
        for _ in keys
    ]
    text = "1 " + " ".join(map("{}:{}".format, keys, values))
    (batch,) = read(saved(tmp_path, text.encode()))
    assert batch.keys.tolist() == keys
    np.testing.assert_array_equal(batch.values, np.array(list(map(float, values)), np.float32))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"nan 1:1", "the label 'nan'"),
        (b"1,2 1:1", "the label '1,2'"),
        (b"1:1 2:1", "the label '1:1'"),
        (b"1 1:nan", "the value in '1:nan'"),
        (b"1 1:1e39", "the value in '1:1e39'"),
        (b"1 1:0,5", "the value in '1:0,5'"),
        (b"1 1:1 2:", "the value in '2:'"),
        (b"1 1:1:1", "the value in '1:1:1'"),
        (b"1 1:1 2", "'2' is not INDEX:VALUE"),
        (b"1 -1:1", "'-1:1' is not"),
        (b"1 1.5:1", "'1.5:1' is not"),
        (b"1 18446744073709551616:1", "'18446744073709551616:1' is not"),
        (b"1 \x1b\0:1", r"'\\x1b\\x00:1' is not"),
    ],
)
def test_a_bad_line_is_named_in_any_share_or_counted(tmp_path, line, message):
    path = saved(tmp_path, b"1 1:1\r\n\r\n" * 20 + line + b"\n0 2:1\n")
    for n in (1, 4):
        with pytest.raises(InputError, match=f"rows.svm, line 41: {message}"):
            [rows_of(path, part=(i, n)) for i in range(n)]
    reader = read(path, skip_bad_lines=True)
    assert (next(reader).keys.tolist(), reader.skipped_lines) == ([1] * 20 + [2], 1)


def test_batches_are_full_across_files(tmp_path):
    (tmp_path / "sub").mkdir()
    for name, rows in {"a.svm": 3, "b.svm": 0, "c.svm.gz": 0, "sub/d.svm.gz": 4}.items():
        saved(tmp_path, b"1 1:1 2:1\n" * rows, name)
    (tmp_path / "empty.gz").touch()
    for name in ("_SUCCESS", ".DS_Store"):
        saved(tmp_path, b"junk", name)
    for paths in (tmp_path, f"{tmp_path}/**/*.svm*", [tmp_path / "a.svm", tmp_path / "sub"]):
        offsets = [batch.offsets.tolist() for batch in read(paths, batch_size=5)]
        assert offsets == [[0, 2, 4, 6, 8, 10], [0, 2, 4]]


def test_a_path_that_exists_is_not_a_glob(tmp_path):
    saved(tmp_path, b"0 1:1\n", "a1.svm")
    assert rows_of(saved(tmp_path, b"1 2:1\n", "a[1].svm")) == [(1, [2], [1])]


def test_wrong_arguments_fail_before_any_reading(tmp_path):
    path = saved(tmp_path, b"some prose\nand more of it\n", "notes.txt")
    for paths, options, message in [
        (tmp_path / "absent.svm", {}, "absent.svm does not exist"),
        (f"{tmp_path}/*.svm", {}, "matches no file"),
        ([], {}, "no input"),
        (path, {}, "cannot tell the format"),
        (path, {"format": "csv"}, "'csv' is unknown"),
        (path, {"part": (2, 2)}, "part is"),
        (path, {"batch_size": 0}, "batch size"),
    ]:
        with pytest.raises(InputError, match=message):
            read(paths, **options)


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
def test_a_cut_archive_is_an_error_even_when_skipping(tmp_path, suffix):
    path = saved(tmp_path, b"".join(b"1 %d:1\n" % key for key in range(3000)), "a.svm" + suffix)
    whole = path.read_bytes()
    for size in (1, 8, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match=f"a.svm{suffix} is cut short or damaged"):
            rows_of(path, skip_bad_lines=True)


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
def test_every_stream_of_an_archive_is_read_or_refused(tmp_path, suffix):
    path = saved(tmp_path, b"".join(b"1 %d:1\n" % key for key in range(100)), "a.svm" + suffix)
    one = path.read_bytes()
    for padding in (b"", bytes(4), bytes(70_000)):
        path.write_bytes((one + padding) * 3)
        assert len(rows_of(path)) == 300
    first_byte_lost = b"\xff" + one[1:]
    for broken in (
        first_byte_lost,
        one + first_byte_lost + one,
        one + one[:12] + one[20:] + one,
        one + one[:3],
        one + one[:-1],
        one + b"1 5:1\n",
    ):
        path.write_bytes(broken)
        with pytest.raises(InputError, match="is cut short or damaged"):
            rows_of(path, format="libsvm", skip_bad_lines=True)


def test_the_frames_of_pzstd_are_read(tmp_path):
    path = saved(tmp_path, b"1 1:1\n", "a.svm.zst")
    frame = path.read_bytes()
    header = b"P*M\x18\4\0\0\0" + len(frame).to_bytes(4, "little")
    path.write_bytes((header + frame) * 3)
    assert len(rows_of(path)) == 3
    path.write_bytes(header + frame + header)
    with pytest.raises(InputError, match="is cut short"):
        rows_of(path)


@pytest.mark.parametrize(
    ("start", "message"),
    [
        (gzip.compress(b"1 1:1\n"), "is compressed twice"),
        (b"a.svm".ljust(257, b"\0") + b"ustar\0", "is an archive"),
        (b"\x04\x22\x4d\x18", "has a compression that is not read"),
    ],
    ids=["gzip", "tar", "lz4"],
)
def test_what_is_not_text_is_named(tmp_path, start, message):
    with pytest.raises(InputError, match=message):
        rows_of(saved(tmp_path, start, "a.svm.gz"), skip_bad_lines=True)


def test_utf16_is_named(tmp_path):
    with pytest.raises(InputError, match="is UTF-16"):
        rows_of(saved(tmp_path, "1 1:1\n".encode("utf-16")))


def test_an_endless_line_is_refused(monkeypatch):
    monkeypatch.setattr(blocks, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(InputError, match="line 1: the line is longer than the limit of 1M"):
        rows_of("/dev/zero")


def test_a_pipe_is_read_once():
    source, sink = os.pipe()
    os.write(sink, ODDITIES)
    os.close(sink)
    assert rows_of(f"/dev/fd/{source}") == ODD_ROWS
    os.close(source)


def test_lines_are_text(tmp_path):
    path = saved(tmp_path, '\ufeff"a\tb\r\n\né\u2028x\nlast'.encode())
    assert list(read(path, format="lines", batch_size=3)) == [['"a\tb', "", "é\u2028x"], ["last"]]
    path.write_bytes(b"a\n\xe9\nb\n")
    with pytest.raises(InputError, match="line 2: the text is not UTF-8"):
        list(read(path, format="lines"))
    assert list(read(path, format="lines", skip_bad_lines=True)) == [["a", "b"]]


def test_the_hash_is_the_documented_one():
    def reference(text):
        x = 0xCBF29CE484222325
        for byte in text.encode():
            x = (x ^ byte) * 0x100000001B3 % 2**64
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    words = ["", "a", "naïve", "a\0b", "x" * 1000]
    assert hash_strings(words).tolist() == list(map(reference, words))
    assert hash_strings(np.array([[b"a"]])).tolist() == [[reference("a")]]
    for wrong in ("word", [1]):
        with pytest.raises(TypeError):
            hash_strings(wrong)


COUNTS = ["0", "2", "3", "", "-1", "-30", "1023", "1024", "99999999999", "260.0", "", "", "7"]
CATEGORIES = ["68fd1e64", "00001234", "", "1234e567", "68fd1e64", *[""] * 21]
CRITEO_NAMES = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]


@pytest.mark.parametrize("separator", "\t,;|")
@pytest.mark.parametrize("header", [False, True])
def test_criteo_has_one_hashed_feature_for_each_filled_field(tmp_path, separator, header):
    def binned(text):
        size = abs(float(text))
        return int(math.copysign(size if size < 3 else 2 + math.log(size) ** 2, float(text)))

    features = [f"I{n}={binned(text)}" for n, text in enumerate(COUNTS, 1) if text]
    features += [f"C{n}={text}" for n, text in enumerate(CATEGORIES, 1) if text]
    lines = [["Clicks"], *[CRITEO_NAMES] * header, ["1", *COUNTS, *CATEGORIES], [""] * 40]
    lines.append(["0", *[""] * 39])
    path = saved(tmp_path, "\r\n".join(map(separator.join, lines)).encode(), "day_0")
    format = "criteo" if separator == "|" else None
    expected = [(1, hash_strings(features).tolist(), [1] * len(features)), (0, [], [])]
    for n in (1, 40):
        assert [
            row for i in range(n) for row in rows_of(path, format=format, part=(i, n))
        ] == expected


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ([*COUNTS, *CATEGORIES], "there are 39 fields"),
        (["1", *COUNTS, *CATEGORIES, "x"], "there are 41 fields"),
        (["", *COUNTS, *CATEGORIES], "the label ''"),
        (["1", "abc", *COUNTS[1:], *CATEGORIES], "'abc' is in one of the 13 integer columns"),
        (["1", "0.25", *COUNTS[1:], *CATEGORIES], "'0.25' .* not a whole number"),
        (CRITEO_NAMES[::-1], "the columns must be in the order"),
    ],
)
def test_a_bad_criteo_line_is_named(tmp_path, fields, message):
    with pytest.raises(InputError, match=f"line 2: {message}"):
        rows_of(saved(tmp_path, b"\n" + "\t".join(fields).encode(), "day_0"), format="criteo")


@pytest.mark.parametrize(
    ("name", "rows", "nonzeros"),
    [
        ("classification/a9a.test.svm.gz", 16_281, 225_731),
        ("classification/reuters-acq.test.svm.gz", 600, 23_730),
        ("regression/cpusmall.train.svm", 6_554, 75_904),
        ("regression/mq2008.train.svm.gz", 2_126, 50_926),
        ("ratings/ml-latest-small.test.csv.gz", 20_167, 40_334),
        ("ratings/movietweetings.test.dat.gz", 20_000, 40_000),
    ],
)
def test_real_files(data, name, rows, nonzeros):
    batches = [batch for i in range(3) for batch in read(data / name, part=(i, 3))]
    assert sum(map(len, batches)) == rows
    assert sum(np.count_nonzero(batch.values) for batch in batches) == nonzeros
