"""A test that takes ``ps`` is the body of a job, and runs on its workers under each layout."""

import inspect

import pytest
from layouts import run_job

LAYOUTS = {
    "colocated": {"workers": 3, "servers": "colocated"},
    "dedicated": {"workers": 2, "servers": 2},
}


@pytest.fixture(params=LAYOUTS)
def layout(request):
    return LAYOUTS[request.param]


@pytest.fixture
def ps(layout):
    return layout


def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    arguments = {name: pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters}
    if "ps" not in arguments:
        return None
    run_job(lambda ps: test(**arguments | {"ps": ps}), **arguments["ps"])
    return True
