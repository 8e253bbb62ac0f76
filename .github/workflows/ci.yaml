# The make targets of .ci/run, side by side, and a checked release for each version tag.
name: CI

on:
  push:
    branches: [main]
    tags: ["v[0-9]*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - run: make check

  e2e:
    runs-on: ubuntu-24.04
    timeout-minutes: 105
    strategy:
      fail-fast: false
      matrix:
        target: ${{ fromJSON(github.ref_type == 'tag' && '["e2e", "release-check"]' || '["e2e"]') }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # e2e/upgrade builds the released commit
      - uses: ./.github/actions/setup
      - run: sudo modprobe br_netfilter
      # The environment carries CI=true, under which no test may skip.
      - run: sudo --preserve-env env "PATH=$PATH" make ${{ matrix.target }}
      - if: failure()
        run: sudo chown -R "$USER" dist
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: cluster-logs-${{ matrix.target }}
          path: |
            dist/cluster-logs
            dist/_artifacts

  dist:
    if: github.ref_type == 'tag'
    needs: [check, e2e]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/setup
      - run: make dist VERSION="$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: weir-${{ github.ref_name }}
          path: dist/[0-9]*
          if-no-files-found: error
