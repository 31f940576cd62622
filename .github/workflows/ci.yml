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
          fetch-depth: 2 # The pull request as merged, whose first parent is the base.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: make bench-compare BASE=HEAD^1
