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
          - { os: ubuntu-latest, python: "3.10" }
          - { os: ubuntu-latest, python: "3.13" }
          - { os: macos-latest, python: "3.12" }
          - { os: windows-latest, python: "3.12" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install -y libgl1 libglib2.0-0 # for OpenCV
        if: runner.os == 'Linux'
      - run: python -m pip install -e ".[all,dev]"
      - run: ruff check .
      - run: ruff format --check .
      - run: lint-imports
      - run: mypy
        if: runner.os == 'Linux'
      - run: mkdocs build --strict
        if: runner.os == 'Linux'
      - run: pytest -n auto --dist loadfile
