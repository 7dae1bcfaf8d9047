name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: ubuntu-latest
            python: "3.11"
            tests: tests
          - os: windows-latest
            python: "3.12"
            tests: &portable tests/test_systems.py tests/kernels tests/io tests/trainer tests/datasets tests/codec
          - os: macos-latest # Apple silicon
            python: "3.13"
            tests: *portable
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - run: python tasks.py demo
      - run: python tasks.py test ${{ matrix.tests }}
