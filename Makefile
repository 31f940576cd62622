PYTHON ?= python3
BASE ?= HEAD
BIN := .venv/bin
# Installs skip bytecode, most of which is never needed, so the first import must write it.
unexport PYTHONDONTWRITEBYTECODE
# Tests run side by side, where idle threads that spin would take each other's cores.
# By default glibc also hands each freed array back to the system, and faults in the next one's pages.
PYTEST = OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 \
	MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=268435456 $(BIN)/python -m pytest

.PHONY: demo test test-slow test-deep test-floors test-processors test-sklearn lint docs bench bench-compare bench-history

demo: .venv/has-demo
	$(BIN)/python -m examples.demo

test: .venv/has-test
	$(BIN)/python -m tests.warm_cache
	$(PYTEST) --numprocesses=2 --dist=worksteal $(ARGS)

test-slow: .venv/has-test
	$(PYTEST) --numprocesses=2 -m slow $(ARGS)

# The oldest versions that pyproject.toml allows, in an environment and a cache of their own.
# They call deprecated parts of their own, newer, dependencies.
test-floors: BIN := .venv-floors/bin
test-floors: export NUMBA_CACHE_DIR := $(CURDIR)/.venv-floors/numba
test-floors:
	$(PYTHON) -m venv .venv-floors
	$(BIN)/python tests/floors.py > .venv-floors/constraints.txt
	$(BIN)/python -m pip install --quiet --constraint .venv-floors/constraints.txt --editable '.[test]'
	$(PYTEST) --numprocesses=2 --dist=worksteal -W ignore::DeprecationWarning $(ARGS)

test-deep: .venv/has-test
	NUMBA_BOUNDSCHECK=1 $(PYTEST) --numprocesses=auto --dist=worksteal --hypothesis-profile=deep $(ARGS)

# Without empty features, Numba would add this processor's own.
test-processors: .venv/has-test
	for name in haswell generic; do NUMBA_CPU_NAME=$$name NUMBA_CPU_FEATURES= $(PYTEST) \
		--numprocesses=2 tests/kernels tests/families tests/test_losses.py tests/fitting/test_fitting.py \
		tests/inference/test_published_results.py $(ARGS) || exit; done

# scikit-learn's own tests of the models that have drop-ins, from the installed package.
SKLEARN_TESTS := $(addprefix sklearn.linear_model., _glm.tests.test_glm $(addprefix tests.test_, \
	base common coordinate_descent logistic ridge sag sparse_coordinate_descent))
test-sklearn: .venv/has-test
	$(PYTEST) --config-file=tests/sklearn/swapped/pytest.ini --quiet --pyargs $(SKLEARN_TESTS) $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/has-docs
	$(BIN)/zensical build --strict --clean

bench: .venv/has-bench .venv-adelie
	mkdir -p .benchmarks
	$(BIN)/python -m pytest bench $(ARGS) --ignore=bench/tracking --benchmark-json=.benchmarks/latest.json --benchmark-columns=median,iqr,rounds
	$(BIN)/python -m bench.report .benchmarks/latest.json

bench-compare: .venv/has-track
	$(BIN)/python -m bench.tracking.compare '$(BASE)' $(ARGS)

bench-history: .venv/has-track
	$(BIN)/python -m bench.tracking.history $(ARGS)

# This peer needs an older NumPy. Where it has no wheel, the benchmarks go on without it.
.venv-adelie:
	$(PYTHON) -m venv $@
	-$@/bin/python -m pip install --quiet --only-binary :all: adelie

$(BIN)/python:
	$(PYTHON) -m venv .venv

# One marker for each extra of pyproject.toml.
.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	touch $@
