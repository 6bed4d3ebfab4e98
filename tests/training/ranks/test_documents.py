"""Workers that each parse a share of the documents end up with what one reader gives."""

import gzip
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from mpi4py import MPI

import mpips
from mpips._models.lda.bags import own_documents
from mpips.data import Documents
from mpips.errors import InputError
from mpips.training._source import Source

DOCUMENTS, LENGTH = 90, 12


@pytest.fixture
def inputs(folder, monkeypatch):
    """Each format's files, of many blocks each, and the options to read them with."""
    monkeypatch.setattr("mpips.data.files.blocks.BLOCK_BYTES", 256)
    monkeypatch.setattr("mpips._models.lda.bags.ENTRIES_A_ROUND", 200)
    monkeypatch.setattr("mpips._models.lda.bags._LINES_AT_ONCE", 100)
    words = np.random.default_rng(0).integers(1, 40, (DOCUMENTS, LENGTH))
    lines = [" ".join(f"w{word}" for word in row) for row in words]
    entries = [f"{d + 1} {word} 2" for d, row in enumerate(words) for word in row]
    frame = pd.DataFrame({"id": range(DOCUMENTS), "body": [f"{line}\nend" for line in lines]})
    files = {
        "a.txt": "\n\n".join(lines),
        "empty.txt": "",
        "a.ldac": "\n".join(f"{LENGTH} " + " ".join(f"{w}:1" for w in row) for row in words),
        "a.uci": "\n".join([f"{DOCUMENTS + 2}\n50\n{len(entries)}", *reversed(entries)]),
        "sorted.uci": "\n".join([f"{DOCUMENTS + 2}\n50\n{len(entries)}", *entries]),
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
    table = {"columns": ("body",)}
    return [
        ([folder / "a.txt"], {}),
        ([folder / "empty.txt", folder / "a.txt.gz", folder / "a.txt"], {"kind": "prose"}),
        ([folder / "a.ldac.gz"], {}),
        ([folder / "a.uci", folder / "a.uci.gz"], {}),
        ([folder / "a.csv", folder / "a.csv.gz"], table),
        ([folder / "a.parquet"], table),
        (frame, table),
    ]


def source_of(data, ps, **options):
    source = Source.of(data)
    return source.read_as(Documents(**options).prepare(source.paths, ps, False))


def in_order(bags):
    return np.array(bags.take(np.lexsort((bags.words, bags.documents))), np.uint64)


def test_shares_add_up_to_the_whole_input(inputs, folder):
    alone = SimpleNamespace(rank=0, size=1, comm=None)

    def work(ps):
        for data, options in inputs:
            source, named = source_of(data, ps, **options), []
            assert source.format == source_of(data, None, **options).format
            whole, *all_counts = own_documents(alone, source, None)
            own, *counts = own_documents(ps, source, lambda _, keys, to=named: to.extend(keys))
            expected = whole.take(whole.documents % ps.size == ps.rank)
            np.testing.assert_array_equal(in_order(own), in_order(expected))
            assert len(own.words) and counts == all_counts and counts[0] >= DOCUMENTS
            if source.format.name not in ("uci", "ldac"):  # each word is parsed once
                assert named and ps.allreduce(len(named)) == len(whole.words)
        for name, message in ("short.uci", "has 1079 entries"), ("bad.uci", "line 1083"):
            with pytest.raises(InputError, match=message):
                own_documents(ps, source_of(folder / name, ps), None)

    mpips.run(work, servers="colocated", server_memory="32M")


def test_shares_of_predictions_add_up_to_all(inputs, folder, train):
    for data, options in inputs[0], inputs[2], inputs[4], (folder / "sorted.uci", {}):
        model = train("lda", data, text=options.get("columns"), topics=3, epochs=1)
        shares = [block for i in range(4) for block, _ in model._predict(Source.of(data), (i, 4))]
        np.testing.assert_allclose(np.concatenate(shares), model.predict(data), atol=1e-6)
