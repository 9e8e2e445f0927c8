name: CI
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest]
        python: ["3.11", "3.12", "3.13", "3.14"]
        include:
          - {os: macos-latest, python: "3.12"}
          - {os: windows-latest, python: "3.12"}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - if: runner.os == 'Linux'
        run: bash .ci/run
      - if: runner.os == 'macOS' # its virtual machines list an MPS device that they cannot use
        run: make test ARGS='-m "not gpu"'
      - if: runner.os == 'Windows' # as a user without make would
        run: |
          python install.py
          .venv/Scripts/python -m pytest -n 2
