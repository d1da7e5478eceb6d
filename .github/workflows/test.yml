name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    name: ${{ matrix.task }} on ${{ matrix.system }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        system: [ubuntu-latest, macos-latest, windows-latest]
        task: [demo, test]
        python: ["3.13"]
        include:
          - { system: ubuntu-latest, task: lint, python: "3.11" }
          - { system: ubuntu-latest, task: lowest, python: "3.11" }
    env:
      PYTHONUTF8: ${{ matrix.task == 'demo' && '0' || '1' }} # the tests write files as UTF-8
      EVERYCLASS_DEVICE: cpu # hosted Macs list an MPS that cannot allocate
      PIP_NO_CACHE_DIR: "1" # torch's GPU libraries would fill the disk twice
    steps:
      - name: Keep the stored models' bytes as they are
        run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/cache@v4
        if: matrix.task == 'test' || matrix.task == 'lowest'
        with:
          path: ~/.cache/huggingface
          key: encoders-${{ runner.os }}
      - name: Install OpenMP for LightGBM
        if: runner.os == 'macOS'
        run: brew install libomp
      - run: python make.py ${{ matrix.task }}
