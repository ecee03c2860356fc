PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Installed first, and kept: whatever comes later must fit these versions.
PINS ?= torch==2.13.0
MARKED ?= not processes
QUOTED := $(PINS:%="%")
LOWEST := $(shell sed -n '/^dependencies/,/^]/s/ *"\([a-z-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml)

.PHONY: demo test test-processes examples test-latest test-lowest test-install lint docs tutorials bench gpu-check

$(VENV)/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet $(QUOTED) --editable .
	touch $@

$(VENV)/.extra-%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet $(QUOTED) --editable ".[$*]"
	touch $@

demo: $(VENV)/.extra-explore
	$(BIN)/python tutorials/demo.py $(if $(DATA),"$(DATA)")

# One thread for each of the two workers; the tests of threads set their own number.
test: $(VENV)/.extra-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 --dist=loadgroup -m "$(MARKED)"

test-processes:
	$(MAKE) test MARKED=processes

# The example in the help of every public function and class.
examples: $(VENV)/.extra-test
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=2 tests/examples.py

test-latest:
	PYENV_VERSION=3.13 $(MAKE) test MARKED= VENV=.venv-latest PYTHON=python3.13 PINS="scanpy>=1.13"

test-lowest:
	PYENV_VERSION=3.11 $(MAKE) test MARKED= VENV=.venv-lowest PYTHON=python3.11 PINS="$(LOWEST)"

test-install:
	PYTHON=$(PYTHON) .ci/install $(QUOTED)

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.extra-docs
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env docs docs/_build/html

# Runs the notebooks as `docs` does, then keeps their output, so that it also shows without a build.
tutorials: docs
	for notebook in docs/_build/jupyter_execute/tutorials/*.ipynb; do \
	  sed 's#](\.\./#](../docs/#g' $$notebook > tutorials/$$(basename $$notebook); done

bench: $(VENV)/.extra-bench
	$(BIN)/python -m benchmarks $(ONLY)

# Installs nothing: for a GPU host with torch, NumPy, SciPy, numba and scikit-learn.
gpu-check:
	$(PYTHON) -m benchmarks.gpu
