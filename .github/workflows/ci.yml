name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - name: Make room for two builds of torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: |  # the last is `python3`
            3.10
            3.11
      - run: .ci/run
        env:
          PIP_NO_CACHE_DIR: "1"
