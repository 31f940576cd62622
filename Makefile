PYTHON ?= python3
BASE ?= HEAD
BIN := .venv/bin

.PHONY: demo test test-deep test-processors lint bench bench-compare bench-history

demo: .venv/has-demo
	$(BIN)/python -m examples.demo

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses=2 $(ARGS)

test-deep: .venv/has-test
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -m pytest --numprocesses=auto --hypothesis-profile=deep $(ARGS)

# Without empty features, Numba would add this processor's own.
test-processors: .venv/has-test
	for name in haswell generic; do NUMBA_CPU_NAME=$$name NUMBA_CPU_FEATURES= $(BIN)/python -m pytest \
		--numprocesses=2 tests/kernels tests/families tests/test_losses.py tests/test_fitting.py \
		tests/inference/test_published_results.py $(ARGS) || exit; done

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	mkdir -p .benchmarks
	$(BIN)/python -m pytest bench --ignore=bench/tracking --benchmark-json=.benchmarks/latest.json --benchmark-columns=median,iqr,rounds
	$(BIN)/python -m bench.report .benchmarks/latest.json

bench-compare: .venv/has-track
	$(BIN)/python -m bench.tracking.compare '$(BASE)' $(ARGS)

bench-history: .venv/has-track
	$(BIN)/python -m bench.tracking.history $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One marker for each extra of pyproject.toml.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
