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
