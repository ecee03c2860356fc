PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TORCH ?= torch==2.13.0

.PHONY: demo test lint bench gpu-check

$(VENV)/.base: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "$(TORCH)"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.extra-%: $(VENV)/.base
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

demo: $(VENV)/.base
	$(BIN)/python tutorials/demo.py $(if $(DATA),"$(DATA)")

test: $(VENV)/.extra-test
	$(BIN)/python -m pytest

lint: $(VENV)/.extra-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.extra-bench
	$(BIN)/python -m benchmarks $(ONLY)

# Installs nothing: for a GPU host with torch, NumPy, SciPy, scikit-learn and tqdm.
gpu-check:
	$(PYTHON) -m benchmarks.gpu
