"""Workers that each parse a share of the documents end up with what one reader gives."""

import gzip

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI

import mpips
from mpips.data._document_shares import read_together
from mpips.data._documents import Bags, DocumentReader
from mpips.errors import InputError
from mpips.training._source import Source

DOCUMENTS, LENGTH = 90, 12


@pytest.fixture
def inputs(folder, monkeypatch):
    """Each format's files, of many blocks each, and the options to read them with."""
    monkeypatch.setattr("mpips.data._text.BLOCK_BYTES", 256)
    monkeypatch.setattr("mpips.data._document_shares._ENTRIES_A_ROUND", 200)
    words = np.random.default_rng(0).integers(1, 40, (DOCUMENTS, LENGTH))
    lines = [" ".join(f"w{word}" for word in row) for row in words]
    entries = [f"{d + 1} {word} 2" for d, row in enumerate(words) for word in row]
    frame = pd.DataFrame({"id": range(DOCUMENTS), "body": [f"{line}\nend" for line in lines]})
    files = {
        "a.txt": "\n\n".join(lines),
        "empty.txt": "",
        "a.ldac": "\n".join(f"{LENGTH} " + " ".join(f"{w}:1" for w in row) for row in words),
        "a.uci": "\n".join([f"{DOCUMENTS + 2}\n50\n{len(entries)}", *reversed(entries)]),
        "short.uci": "\n".join([f"{DOCUMENTS}\n50\n{len(entries)}", *entries[:-1]]),
        "bad.uci": "\n".join([f"{DOCUMENTS}\n50\n{len(entries)}", *entries[:-1], "1 x 2"]),
        "a.csv": frame.to_csv(),
    }
    if MPI.COMM_WORLD.rank == 0:
        for name, text in files.items():
            (folder / name).write_text(text)
            (folder / f"{name}.gz").write_bytes(gzip.compress(text.encode()))
        frame.to_parquet(folder / "a.parquet", row_group_size=20)
    MPI.COMM_WORLD.Barrier()
    table = {"format": "table", "columns": ["body"]}
    return [
        ([folder / "a.txt"], {}),
        ([folder / "empty.txt", folder / "a.txt.gz", folder / "a.txt"], {"format": "prose"}),
        ([folder / "a.ldac.gz"], {}),
        ([folder / "a.uci", folder / "a.uci.gz"], {}),
        ([folder / "a.csv", folder / "a.csv.gz"], table),
        ([folder / "a.parquet"], table),
        (frame, table),
    ]


def test_shares_add_up_to_the_whole_input(inputs, folder):
    def work(ps):
        for data, options in inputs:
            alone, named = DocumentReader(data, **options), []
            whole = Bags.join(list(alone))
            shared = DocumentReader(
                data, **options, name_keys=lambda _, keys, named=named: named.extend(keys)
            )
            own = read_together(shared, ps)
            np.testing.assert_array_equal(own, whole.take(whole.documents % ps.size == ps.rank))
            assert len(own.words)
            for count in "format", "documents", "word_ids":
                assert getattr(shared, count) == getattr(alone, count)
            if alone.format not in ("uci", "ldac"):  # each word is parsed once, and by any worker
                assert named and ps.allreduce(len(named)) == len(whole.words)
        for name, message in ("short.uci", "has 1079 entries"), ("bad.uci", "line 1083"):
            with pytest.raises(InputError, match=message):
                read_together(DocumentReader(folder / name), ps)

    mpips.run(work, servers="colocated", server_memory="32M")


def test_shares_of_predictions_add_up_to_all(inputs, train):
    for data, options in inputs[0], inputs[2], inputs[4]:
        model = train("lda", data, text=options.get("columns"), topics=3, epochs=1)
        shares = [block for i in range(4) for block, _ in model._predict(Source.of(data), (i, 4))]
        np.testing.assert_allclose(np.concatenate(shares), model.predict(data), atol=1e-6)
