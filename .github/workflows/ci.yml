name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: .ci/run

  # The oldest and the newest Python. These need no make, which Windows lacks.
  platforms:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    env:
      OMP_WAIT_POLICY: passive
      OPENBLAS_NUM_THREADS: 1
      PYTHONUTF8: 1
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python -m pip install --editable ".[test]"
      - run: python -m tests.warm_cache
      - run: python -m pytest --numprocesses=auto --dist=worksteal

  # Both revisions run in one job, because two runners differ by more than any regression.
  comparison:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # Its commits may accept a regression.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: make bench-compare BASE=HEAD^1 # HEAD is the merge, whose first parent is the base.
