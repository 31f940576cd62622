PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-deep lint bench bench-compare bench-history

demo: .venv/has-demo
	$(BIN)/python -m examples.demo

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses=2 $(ARGS)

test-deep: .venv/has-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest --numprocesses=auto --hypothesis-profile=deep $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	mkdir -p .benchmarks
	$(BIN)/python -m pytest bench --benchmark-json=.benchmarks/latest.json --benchmark-columns=median,iqr,rounds
	$(BIN)/python -m bench.report .benchmarks/latest.json

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One marker for each extra of pyproject.toml.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
