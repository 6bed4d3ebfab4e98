"""Fixtures and rules for all tests; README.md describes them."""

import gc
import importlib.util
import os
from pathlib import Path

import launcher
import pytest

IN_CI = os.environ.get("CI") == "true"

# The tests start more ranks than there are cores, so whoever spins holds up whom it waits for.
NO_SPINNING = {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OPENBLAS_THREAD_TIMEOUT": "4"}


def pytest_configure(config):
    os.environ.update(NO_SPINNING)
    gc.set_threshold(100_000)  # importing the tests makes many objects and little garbage
    if not config.getoption("--with-mpi"):
        launcher.end_jobs_on_sigterm()


def pytest_ignore_collect(collection_path, config):
    # Tests in a folder named "ranks" are started by launcher.run_pytest, on every rank.
    if collection_path.name == "ranks" and not config.getoption("--with-mpi"):
        return True
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # The files that launch whole suites take longest. Begun last, they would leave a core idle.
    items.sort(key=lambda item: not hasattr(item.module, "run_pytest"))
    for item in items:
        if "data" in item.fixturenames:
            item.add_marker(pytest.mark.data)
        if "nodes" in item.fixturenames:
            item.add_marker(pytest.mark.each_mpi)
        if item.get_closest_marker("slow_on_one_node") and item.callspec.params["nodes"] == 1:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # or pytest walks over all that was imported, several times as each rank ends


def pytest_runtest_setup(item):
    if item.get_closest_marker("data") and not os.environ.get("MPIPS_DATA"):
        pytest.skip("set MPIPS_DATA to the folder of real data sets")
    if item.get_closest_marker("torch") and not importlib.util.find_spec("torch"):
        pytest.skip("needs the torch extra")
    if item.get_closest_marker("slurm") and os.geteuid() != 0:
        pytest.skip("starting Slurm needs root")


def _refuse_skip(report):
    if IN_CI and report.skipped:
        report.outcome = "failed"
        report.longrepr = f"a skipped test is a failure in CI: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    return Path(os.environ["MPIPS_DATA"]).resolve()


@pytest.fixture(params=[1, 2], ids=["one-node", "tcp"])
def nodes(request):
    """Runs a test on one node, and on two that talk TCP."""
    if request.param > 1 and launcher.mpi_name() == "openmpi" and os.geteuid() != 0:
        pytest.skip("several nodes under Open MPI need root")
    return request.param
