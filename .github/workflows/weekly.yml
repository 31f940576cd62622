name: Weekly

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        command:
          - make test-slow test-processors
          - make test-floors
          # Past the cap in pyproject.toml, to learn whether it can be raised.
          - make .venv/has-test && .venv/bin/pip install --upgrade numba dask distributed && make test
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: ${{ matrix.command }}
