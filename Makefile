# Each target makes the virtual environment first, with MPICH inside it.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-huge lint fuzz clean

demo: $(VENV)/.built
	$(BIN)/mpips demo

test: $(VENV)/.built
	$(BIN)/python -m pytest -m "not slow and not slurm" $(PYTEST_ARGS)

test-huge: $(VENV)/.built
	PYTHONPATH=tests $(BIN)/python tests/core/huge_messages.py

lint: $(VENV)/.linters
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/cython-lint cython_ext
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

FUZZ_SECONDS ?= 300
fuzz: $(VENV)/.built
	$(BIN)/pip install --quiet atheris "Cython>=3.1" "setuptools>=77"
	tests/fuzz/run.sh $(FUZZ_SECONDS)

clean:
	rm -rf $(VENV) build dist *.egg-info mpips/_kernels/*.so

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml setup.py $(wildcard cython_ext/*) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[mpich,test]"
	touch $@

$(VENV)/.linters: $(VENV)/.built
	$(BIN)/pip install --quiet cython-lint import-linter mypy ruff types-tqdm
	touch $@
