"""A model that is pickled, copied or held in memory is whole, and needs no folder."""

import copy
import pickle
import shutil

import numpy as np
import pytest
import served_tables as tables
from launcher import FIXTURES, run_python
from numpy.testing import assert_array_equal

import mpips
from mpips.errors import CheckpointError

RUNS = sorted({step.parent for step in FIXTURES.glob("*/**/step-*")} - {FIXTURES})


def contents(model):
    found = {"step": model.step, "summary": model.summary, "states": repr(list(model.states))}
    for name, member in model.items():
        if not hasattr(member, "scan"):
            found[name] = member.pull().tolist()
            continue
        keys = np.concatenate([np.empty(0, np.uint64), *(keys for keys, _ in member.scan())])
        found[name] = keys.tolist(), member.pull(keys).tobytes(), model.names(keys)
    return found


def ruin(folder):
    """Files that are only deleted stay readable while they are open."""
    for file in folder.glob("**/*.h5"):
        with open(file, "r+b") as opened:
            opened.write(bytes(file.stat().st_size))
    shutil.rmtree(folder)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: str(run.relative_to(FIXTURES)))
def test_every_stored_run_is_copied_whole(run, tmp_path):
    folder = shutil.copytree(run, tmp_path / "run", symlinks=True)
    model = mpips.load(folder)
    pickled, expected = pickle.dumps(model), contents(model)
    twins = [copy.copy(model), copy.deepcopy(model), mpips.load(folder, in_memory=True)]
    ruin(folder)

    for twin in *twins, pickle.loads(pickled), pickle.loads(pickle.dumps(twins[0])):
        assert contents(twin) == expected


@pytest.mark.parametrize(
    ("run", "ask"),
    [
        ("columns-0.2.0/run", lambda it: it.evaluate(FIXTURES / "columns-0.2.0/table.parquet")),
        ("lda-0.1.0/run", lambda it: it.predict(FIXTURES / "lda-0.1.0/documents.txt").tolist()),
        ("graph-0.2.0/finished", lambda it: it.predict(FIXTURES / "graph-0.2.0/test.tsv").tolist()),
        ("graph-0.2.0/finished", lambda it: it.similar(top=2)),
        (next(FIXTURES.glob("mf-0.2.0/*/summary.json")).parent, lambda it: it.recommend(top=2)),
    ],
)
def test_a_pickle_answers_as_its_model_did(run, ask, tmp_path):
    model = mpips.load(folder := shutil.copytree(FIXTURES / run, tmp_path / "run", symlinks=True))
    expected, pickled = ask(model), pickle.dumps(model)
    ruin(folder)

    assert ask(pickle.loads(pickled)) == expected


def test_another_process_serves_a_pickle_without_mpi(tmp_path):
    models, rows = [tables.model(), tables.model(kind="deep", loss="squared")], tables.rows(5, 1)
    expected = [model.predict(rows).tolist() for model in models]
    (tmp_path / "models").write_bytes(pickle.dumps((models, rows)))
    program = (
        "import pickle, sys; sys.modules['mpi4py'] = sys.modules['h5py'] = None\n"
        "models, rows = pickle.load(open('models', 'rb'))\n"
        "print([model.predict(rows).tolist() for model in models])"
    )

    assert run_python("-c", program, cwd=tmp_path).stdout.strip() == str(expected)


def test_a_damaged_model_is_not_pickled(tmp_path):
    model = mpips.load(folder := shutil.copytree(FIXTURES / "format-1", tmp_path / "run"))
    ruin(folder)

    with pytest.raises(CheckpointError, match="damaged"):
        pickle.dumps(model)


def test_a_pickle_of_0_3_0_opens():
    folder = FIXTURES / "pickle-0.3.0"
    model = pickle.loads((folder / "model.pickle").read_bytes())
    rows = FIXTURES / "linear-0.1.0" / "rows.svm"

    assert_array_equal(model.predict(rows), mpips.load(rows.parent / "ftrl").predict(rows))


class Counted(mpips.training.Model):
    """A model of one's own, whose class a pickle names."""

    validates = False

    def setup(self, run):
        run.table("counts", 1)

    def step(self, batch):
        self.tables["counts"].push(batch.keys, np.ones(len(batch.keys)))
        return 0.0

    def predict(self, batch):
        return np.add.reduceat(self.tables["counts"].pull(batch.keys)[:, 0], batch.offsets[:-1])


def test_a_model_of_ones_own_is_copied_with_its_class_and_takes_dicts():
    table = {"city": ["Oslo", "Oslo", "Lima"], "y": [0, 1, 0]}
    model = copy.deepcopy(mpips.train(Counted, table, label="y", epochs=1, quiet=True))

    assert model.predict([{"city": "Oslo"}, {"city": "Lima"}, {}]).tolist() == [2, 1, 0]
