PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

.PHONY: demo test lint stage

demo: $(VENV)/.runs
	$(BIN)/infsup run examples/deblur/deblur.inf

# One BLAS thread a worker: the workers already fill the cores.
test: $(VENV)/.develops
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto

lint: $(VENV)/.develops stage
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy .stage/infsup
	cd .stage && $(BIN)/lint-imports ../pyproject.toml --no-cache

# mypy and import-linter cannot follow the package mapping, so they read a tree of links.
stage:
	mkdir -p .stage/infsup
	find .stage/infsup -maxdepth 1 -type l ! -exec test -e {} \; -delete
	ln -sf $(abspath $(wildcard interface/*) backends compiler dsl grammars model runtime) .stage/infsup/

$(VENV)/.runs: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.develops: $(VENV)/.runs
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
