# This workflow has not yet run on GitHub. It passes actionlint.
name: Checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: bash .ci/run

  tests:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04-arm, python: "3.13", extras: "test,video" }
          - { os: macos-15, python: "3.13", extras: "test,video" } # ARM64
          - { os: windows-2025, python: "3.13", extras: "test,video" }
          # The oldest Python that fastlm takes. PyAV needs 3.11.
          - { os: ubuntu-24.04, python: "3.10", extras: "test" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - name: Install what OpenCV and the tests of its windows need
        if: runner.os == 'Linux' && contains(matrix.extras, 'video')
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends xvfb openbox xdotool libgl1 libglib2.0-0
      - run: python -m pip install ".[${{ matrix.extras }}]"
      - run: python -m pytest -rs
      - name: Run the installed package, away from the checkout
        run: fastlm demo
        working-directory: ${{ runner.temp }}

  slowdown:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install asv virtualenv && asv machine --yes
      - run: bash .ci/compare "$BASE" HEAD
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
