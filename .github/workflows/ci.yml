name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      # The minimum version, whose wording the compile-fail tests and the API snapshot also follow.
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - run: .ci/run
