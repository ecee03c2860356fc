name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, test-lowest, test-install, docs]
        python: ["3.11"]
        include:
          - target: test-latest
            python: "3.13"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: make ${{ matrix.target }}

  other-systems:
    name: tests on ${{ matrix.os }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Keep numba off OpenMP, as docs/install.md advises
        if: runner.os == 'macOS'
        run: echo "NUMBA_THREADING_LAYER=workqueue" >> "$GITHUB_ENV"
      - run: python -m pip install --quiet --editable ".[test]"
      - run: python -m pytest --numprocesses=2 --dist=loadgroup
