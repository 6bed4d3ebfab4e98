import gzip
import uuid
from itertools import product
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mpips._kernels.readers.pair_fields import read_plain_lines
from mpips.data import KnownIds, Pairs, hash_strings, read
from mpips.errors import InputError

RATINGS, IDS_ALONE = Pairs("rating"), Pairs(None)
ROWS = [(1, 10, 4.5), (2, 816711, 3.0), (3, 30, 0.5)]
FORMS = {
    "bare": "1,10,4.5\n2,816711,3\n3,30,.5",
    "movielens": "userId,movieId,rating,timestamp\r\n1,10,4.5,9\r\n2,816711,3,9\r\n3,30,0.5,9\r\n",
    "colons": "1::10::4.5::9\n2::816711::3::9\n3::30::0.5::9\n",
    "tabs": "\ufeff1\t10\t4.5\n\n2\t816711\t3\n \n3\t30\t0.5\n\t\t\n",
    "aligned": "  1  10 4.5\n  2 816711\t3 \n 3   30  0.5\n",
    "semicolons": "USER;ITEM;RATING\n1;10;4,5\n2;816711;3\n;;\n3;30;0,500\n",
    "quoted": '"user","item","rating"\n"1","10","4,5"\n"2","816711","3"\n"3","30","0.5"\n',
    "trailing tabs": "1\t10\t4,5\t\n2\t816711\t3\t\n3\t30\t0,5\t\n",
    "padded": 'user, item, rating\n1, "10", 4.5\n2, 816711, 3\n3, 30, 0.5\n',
    "reordered": "time,User Rating,Item_ID,user_id\n9,4.5,10,1\n9,3,816711,2\n9,0.5,30,3\n",
    "titled": "Ratings, 2024\n\nuser,item,rating\n1,10,4.5\n2,816711,3\n3,30,0.5\n",
    "title only": "My ratings,,\n1,10,4.5\n2,816711,3\n3,30,0.5\n",
    "separator hint": "sep=;\nuser;item;rating\n1;10;4.5\n2;816711;3\n3;30;0.5\n",
    "unknown names": "wer,was,wie\n1,10,4.5\n2,816711,3\n3,30,0.5\n",
    "pandas": ",user,item,rating\n0,1.0,10,4.5\n1,2.0,816711,3\n2,3.0,30,0.5\n",
    "pandas, unnamed": ",0,1,2\n0,1,10,4.5\n1,2,816711,3\n2,3,30,0.5\n",
    "r": '"user" "item" "rating"\n"7" 1 10 4.5\n"8" 2 816711 3\n"9" 3 30 0.5\n',
    "numpy": "# user item rating\n1.000000e+00 1.000000e+01 4.5\n2 8.167110e+05 3\n3 30 0.5\n",
    "comments": '# made today\n1,10,4.5\n# a "b\n#,,\n# 5,6,1\n2,816711,3,,\n3,30,0.5\n',
    "text column": 'user,title,movieId,rating\n1,"A, B",10,4.5\n2,5" x,816711,3\n3,,30,0.5\n',
    "matrix market": "%%MatrixMarket matrix\n% x\n3 9 3\n1 10 4.5\n2 816711 3\n3 30 0.5\n",
}


def rows_of(path, **options):
    return [
        row
        for batch in read(path, **{"format": RATINGS} | options)
        for row in zip(*batch.keys.reshape(-1, 2).T.tolist(), batch.labels.tolist(), strict=True)
    ]


def saved(tmp_path, text):
    path = tmp_path / "ratings.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows_for_any_split(tmp_path, form):
    path = saved(tmp_path, FORMS[form])
    assert rows_of(path) == rows_of(path, format=None) == ROWS
    assert [row for i in range(17) for row in rows_of(path, part=(i, 17))] == ROWS


@pytest.mark.parametrize("separator", [",", " ", "\t", ";", "::"])
def test_one_pass_reads_plain_lines_as_the_table_reader_does(tmp_path, separator):
    def outcome(path, format):
        named = []
        try:
            rows = rows_of(path, format=format, name_keys=lambda _, keys: named.extend(keys))
        except InputError as error:
            return str(error)
        return rows, named

    plain = ["x", "12345678901", "-4.5e-1", "0"]
    odd = ["", "007", "1.0", "-3", "+.5", "5.", "1e39", "nan", '"', "#", "a b", "\u00e9", "1,5"]
    odd += [str(2**40), str(2**64), "1" * 70, f"1{separator}2"]
    for place, field in [(0, "x"), *product(range(4), odd)]:
        lines = [["time", "item", "rating", "user"], *[plain] * 5]
        lines.append([*plain[:place], field, *plain[place + 1 :]])
        path = saved(tmp_path, "\n".join(map(separator.join, lines)))
        assert outcome(path, RATINGS) == outcome(path, Pairs("rating", keeps_users=True)), lines[-1]

    text = ",".join(plain).encode() + b"\n"
    ratings, keys = read_plain_lines(text, ord(","), 4, (3, 1, 2))
    assert (ratings.tolist(), keys.tolist()) == ([np.float32(-0.45)], [0, 12345678901])


def test_each_file_has_its_own_form(tmp_path):
    (tmp_path / "a.csv").write_text(FORMS["reordered"])
    (tmp_path / "b.csv").write_text("user,item,rating\n")
    (tmp_path / "c.csv").write_text("")
    (tmp_path / "d.gz").write_bytes(gzip.compress(FORMS["colons"].encode()))
    assert rows_of(tmp_path) == ROWS * 2


def test_ids_are_numbers_or_hashes(tmp_path):
    path = saved(tmp_path, f"Zoe\u0308,034545104X,1\n{2**64 - 1},{2**64},2\n-1,1e5,3\n007,7,4\n")
    names = ["Zoë", "034545104X", str(2**64), "-1", "1e5", "007"]
    zoe, isbn, huge, minus, hexadecimal, bond = hash_strings(names).tolist()
    expected = [(zoe, isbn, 1), (2**64 - 1, huge, 2), (minus, hexadecimal, 3), (bond, 7, 4)]
    assert rows_of(path) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"4,40", "there are 2 cells, and the table has 3"),
        (b"4,40,4,5", "there are 4 cells"),
        (b"4,\xe9", "the text is not UTF-8"),
        (b"4,40,", "the rating is missing"),
        (b",40,1", "the user is missing"),
        (b"4,40,nan", "the rating is missing"),
        (b"4,40,1e39", "the rating '1e39' is not a finite number"),
        (b"4,40,good", "the rating 'good' is not a finite number"),
        (b"4,9.78044E+12,1", "the item '9.78044E\\+12' has lost digits"),
        (b'4,"40,1', "a quote is not closed"),
        (b'4,40,"1', "a quote is not closed"),
    ],
)
@pytest.mark.parametrize("after", [b"", b"\n\n3,30,0.5\n"])
def test_a_bad_line_is_named_or_counted(tmp_path, line, message, after):
    path = saved(tmp_path, b"user,item,rating\n1,10,4.5\n\n2,816711,3\n" + line + after)
    with pytest.raises(InputError, match=f"ratings.csv, line 5: {message}"):
        rows_of(path)
    reader = read(path, format="ratings", skip_bad_lines=True)
    assert (sum(map(len, reader)), reader.skipped_lines) == (3 if after else 2, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user,item,a,b\n1,2,3,4\n", "cannot tell which of .* is the rating"),
        ("1\t2\t3\n1\t3\t1,234\n", "line 2: the rating '1,234' has a comma that may mark"),
        ("user,item,timestamp\n1,2,3\n", "cannot tell which of .* is the rating"),
        ("user_id,user_age,sku,rating\n1,2,3,4\n", "cannot tell which of .* is the item"),
        ("customer,sku,product_category,rating\n1,2,3,4\n", "cannot tell which of .* is the item"),
        ("event,user_id,sku\n1,2,3\n", "cannot tell which of .* is the item"),
        ("order_id,shopper,sku\n1,2,3\n", "cannot tell which of .* is the rating"),
        ("user,item,orderdate\n1,2,2024-01-31\n", "cannot tell which of .* is the rating"),
        ("user,item,rating_a,rating_b\n1,2,3,4\n", "more than one"),
        ("1,2\n3,4\n", "should have a user, an item and a rating"),
        ("user,item,rating\n1,2,3,5\n1,2,4,5\n1,3,4,5\n", "4 cells, and the table has 3"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=f"ratings.csv.*{message}"):
        rows_of(saved(tmp_path, text))


@pytest.mark.parametrize(
    "text", ["ann,up\nbo,it\n", "Item;User\nup;ann\nit;bo\n", "user,item,rating\nann,up,\nbo,it,?"]
)
def test_predictions_need_no_ratings(tmp_path, text):
    keys = hash_strings(["ann", "up", "bo", "it"]).tolist()
    assert rows_of(saved(tmp_path, text), format=IDS_ALONE) == [(*keys[:2], 1), (*keys[2:], 1)]


def test_parquet_gives_the_keys_of_text_for_any_split(tmp_path):
    path = tmp_path / "ratings.parquet"
    users, ratings = np.arange(100) + 2**62, np.linspace(0, 5, 100, dtype=np.float32)
    items = [f'a,"{index % 7}' for index in range(100)]
    columns = {"rating": ratings, "item_id": pa.array(items).dictionary_encode(), "user": users}
    pq.write_table(pa.table(columns), path, row_group_size=30)
    expected = list(
        zip(users.tolist(), hash_strings(items).tolist(), ratings.tolist(), strict=True)
    )
    for n in (1, 7):
        assert [
            row for i in range(n) for row in rows_of(path, format=None, part=(i, n))
        ] == expected
    assert len(rows_of(path, format=IDS_ALONE)) == 100
    with pytest.raises(InputError, match="is a Parquet table"):
        rows_of(path, format="libsvm")

    pq.write_table(pa.table({"user": [1, None], "item": [1, 2], "rating": [1, 2]}), path)
    with pytest.raises(InputError, match="row 2: the user is missing"):
        rows_of(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="as a Parquet table"):
        rows_of(path)


@pytest.mark.parametrize(
    ("text", "counts"),
    [
        ("1,10\n2,20\n", [1, 1]),
        ("1\t10\t3\r\n2\t20\t0.5\r\n", [3, 0.5]),
        ("user,item,discount\n1,10,0\n2,20,5\n", [1, 1]),
        ("user,item,review_count,is_mobile\n1,10,0,0\n2,20,5,1\n", [1, 1]),
        ("item;user\n10;1\n20;2\n", [1, 1]),
        ("user,item,timestamp\n1,10,99\n2,20,98\n", [1, 1]),
        ("user,item,country\n1,10,no\n2,20,se\n", [1, 1]),
        ("user,item,session_id\n1,10,7\n2,20,8\n", [1, 1]),
        ("user,item,n\n1,10,7\n2,20,8\n", [7, 8]),
        ("Clicks,user,device,item\n3,1,5,10\n4,2,5,20\n", [3, 4]),
    ],
)
def test_the_count_is_optional(tmp_path, text, counts):
    (tmp_path / "pairs.txt").write_text(text)
    (batch,) = read(tmp_path / "pairs.txt", format="pairs")
    assert (batch.keys.tolist(), batch.labels.tolist()) == ([1, 10, 2, 20], counts)


def test_a_negative_count_is_a_bad_line(tmp_path):
    (tmp_path / "pairs.csv").write_text("user,item,count\na,b,1\nc,d,-2\ne,f,1\n")
    table = pa.table({"user": list("ace"), "item": list("bdf"), "count": [1, -2, 1]})
    for data, place in ((tmp_path / "pairs.csv", "line 3"), (table, "row 2")):
        with pytest.raises(InputError, match=f"{place}.*'-2' is negative"):
            list(read(data, format="pairs"))
        (batch,) = read(data, format="pairs", skip_bad_lines=True)
        assert batch.keys[1::2].tolist() == hash_strings(["b", "f"]).tolist()


def test_a_count_of_zero_is_passed_over(tmp_path):
    reader = read(saved(tmp_path, "user,item,clicks\n1,2,0\n3,4,2\n"), format="pairs")
    assert [batch.keys.tolist() for batch in reader] == [[3, 4]]
    assert reader.counts.passed_over == 1


@pytest.mark.parametrize("format", ["pairs", "ratings"])
@pytest.mark.parametrize("third", ["1700000000", "1700000000123", "20240131", "2024-01-31", "buy"])
def test_a_third_column_of_times_or_text_needs_a_header(tmp_path, format, third):
    path = saved(tmp_path, f"1,10,{third}\n2,20,{third}\n")
    with pytest.raises(InputError, match=f"column 3 .*{third}.*name the columns user, item and"):
        rows_of(path, format=format)
    assert len(rows_of(path, format=IDS_ALONE)) == 2


def test_text_pairs_without_a_header_lose_no_row(tmp_path):
    lines = [f"u{n},{'300' if n == 20 else 'film'}\n" for n in range(30)]
    assert len(rows_of(saved(tmp_path, "".join(lines)), format="pairs")) == 30


def test_the_columns_that_are_read_are_reported(tmp_path):
    line, unused = Pairs().report(saved(tmp_path, ",sku_item,buyer_user,discount\n0,1,2,0\n"))
    assert unused == ["discount"]
    assert line.startswith("the user is 'buyer_user', the item is 'sku_item', each row counts once")


@pytest.mark.parametrize("header", ["order_id,shopper,sku", "session,shopper,thing", "user,a,b"])
def test_no_id_is_picked_from_among_unknown_columns(tmp_path, header):
    with pytest.raises(InputError, match="cannot tell which of"):
        rows_of(saved(tmp_path, f"{header}\n1,2,3\n"), format="pairs")


def test_a_column_that_is_taken_by_its_place_is_reported_so(tmp_path):
    path = saved(tmp_path, "orderdate,user,candidate,rating\n2024-01-31,1,2,3\n")
    assert rows_of(path) == [(1, 2, 3)]
    assert "the user is 'user', the item is 'candidate' (by its place" in RATINGS.report(path)[0]


def test_an_unknown_id_is_the_only_known_one_of_its_number():
    stored = [5, *hash_strings(["007", "08", "008", "1,137", "12 345 678"])]
    table = SimpleNamespace(contains=lambda keys: np.isin(keys, np.uint64(stored)))
    pairs = Pairs(known=KnownIds({"ids": table}, ["ids", "ids"]))
    found = pairs.keys_of(["005", "7", "1137", "12345678", "8", "07", "9"]).tolist()
    assert found == [*(stored[at] for at in (0, 1, 4, 5)), 8, *hash_strings(["07"]), 9]


def test_a_subset_has_all_lines_of_a_pair_or_none(tmp_path):
    pairs = np.random.default_rng(0).integers(30, size=(4000, 2))
    path = saved(tmp_path, "".join(f"{user},{item}\n" for user, item in pairs))
    aside, rest = (rows_of(path, format="pairs", subset=it) for it in [(0, 0.2), (0.2, 1)])
    assert len(aside) + len(rest) == 4000 and 600 < len(aside) < 1000
    assert not set(aside) & set(rest)


def test_typed_ids_have_the_keys_of_their_text(tmp_path):
    user, barcode = uuid.UUID(int=5 << 70), 4_006_381_333_000
    expected = rows_of(saved(tmp_path, f"{user},{barcode},2\n"))
    users = pa.array([user.bytes], pa.uuid()) if hasattr(pa, "uuid") else [str(user)]
    assert rows_of(pa.table({"user": users, "item": [float(barcode)], "rating": [2]})) == expected
    with pytest.raises(InputError, match=r"the item .* has lost digits"):
        rows_of(pa.table({"user": [1], "item": [2.0**60], "rating": [2]}))


def test_models_of_earlier_releases_keep_their_keys(tmp_path):
    spellings = ["1234", "001234", "1234.0", "1234,0", "1,234", "1\u00a0234", "1.234000e+03"]
    lines = [*(f"-1\t{item}\t1\n" for item in spellings), "a\u00a0b\tZoe\u0308\t1\n"]
    rows = rows_of(saved(tmp_path, "".join(lines)), format="ratings")
    assert rows == [(2**64 - 1, 1234, 1)] * 7 + [(*hash_strings(["a b", "Zoë"]).tolist(), 1)]
    rows = rows_of(saved(tmp_path, "7.00,7.0,1\n"), format="ratings")
    assert rows == [(*hash_strings(["7.00"]).tolist(), 7, 1)]


@pytest.mark.parametrize(("cells", "values"), [("1.531 560", [1531, 560]), ("1.125 3", [1.125, 3])])
def test_a_point_divides_thousands_where_smaller_counts_are_whole(tmp_path, cells, values):
    text = "user;item;plays\n" + "".join(f"1;2;{cell}\n" for cell in cells.split()) * 5
    assert [row[2] for row in rows_of(saved(tmp_path, text), format="pairs")] == values * 5
