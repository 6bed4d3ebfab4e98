import pytest
from launcher import run_mpips
from planted_clicks import ClickLog


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """A folder with train.svm (4,000 rows) and test.svm (1,000)."""
    folder = tmp_path_factory.mktemp("clicks")
    log = ClickLog(fields=6)
    log.write(folder / "train.svm", 4000)
    log.write(folder / "test.svm", 1000)
    return folder


@pytest.fixture(scope="session")
def trained(clicks):
    """A finished run of two workers, its command and what it printed. Copy it to change it."""
    command = ["train", "linear", clicks / "train.svm", "--test", clicks / "test.svm"]
    command += ["--l1", 0.5, "--epochs", 2]
    done = run_mpips(*command, "--out", clicks / "run", ranks=2)
    return clicks / "run", command, done
