# Each target makes the virtual environment first, with MPICH inside it.
PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
PEERS := benchmarks/peers/requirements.txt
export PATH := $(BIN):$(PATH)

.PHONY: demo test test-huge lint fuzz bench bench-quick bench-tools clean

demo: $(VENV)/.built
	$(BIN)/mpips demo

test: $(VENV)/.built
	$(BIN)/python -m pytest -m "not slow and not slurm" --numprocesses=2 --dist=loadfile \
		--no-loadscope-reorder $(PYTEST_ARGS)

test-huge: $(VENV)/.built
	PYTHONPATH=tests/support $(BIN)/python tests/tables/huge_messages.py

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

# A missed target does not stop the rest; the tables mark it.
BENCHMARKS ?= tables requests_cost orders ftrl text darlin lda mf graph recommend gowalla dense strategies \
	embedding_bag staleness traffic checkpoint memory names growth graph_growth named_columns wide_table scaling control_plane \
	clones crash stops restarts schedules delay daily bounded incremental half "quality half" "quality linear" \
	"quality fm" "quality workers" "quality defaults" "quality mf" "quality lda" "quality graph" \
	"quality implicit" "combining traffic" "combining speed" hundred_nodes server_time word2vec serving sweep \
	"deep quality" "deep races" "deep large" "deep overlap"
bench: bench-tools
	failed=0; for each in $(BENCHMARKS); do set -- $$each; \
		$(BIN)/python benchmarks/$$1.py $$2 || failed=1; done; \
		$(BIN)/python benchmarks/publish.py && exit $$failed

bench-quick: bench-tools
	$(BIN)/python benchmarks/quick.py $(QUICK_ARGS)

bench-tools: $(VENV)/.built .venv-peers/.built
	@test -d "$(MPIPS_DATA)" || { echo "set MPIPS_DATA to the folder of real data sets"; exit 2; }
	@command -v liblinear-train >/dev/null || { echo "install Debian's liblinear-tools"; exit 2; }
	$(BIN)/pip install --quiet "Cython>=3.1" "setuptools>=77" $$(grep ^torch== $(PEERS))
	$(BIN)/pip install --quiet --no-deps fbgemm-gpu-cpu==1.8.0

.venv-peers/.built: $(PEERS)
	$(PYTHON) -m venv .venv-peers
	CXXFLAGS="-O3 -funroll-loops -march=native" .venv-peers/bin/pip install --quiet --requirement $(PEERS)
	touch $@

clean:
	rm -rf $(VENV) .venv-peers build dist *.egg-info mpips/_kernels/*.so mpips/_kernels/*/*.so

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.built: pyproject.toml setup.py $(wildcard cython_ext/*/*) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[mpich,test]"
	touch $@

$(VENV)/.linters: $(VENV)/.built
	$(BIN)/pip install --quiet cython-lint import-linter mypy ruff types-tqdm torch
	touch $@
