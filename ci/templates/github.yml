# A pipeline on a GPU runner. In a project that installs rigrun, drop `ci/bootstrap`.
name: distributed

on:
  pull_request:
    types: [opened, synchronize, reopened, labeled, unlabeled]
  merge_group:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  distributed:
    runs-on: [self-hosted, linux]
    timeout-minutes: 270 # more than the pipeline's own limit, which keeps the reports
    env:
      # Every job on the machine must see this one folder. If the runner is a container, mount it.
      RIGRUN_LOCK_DIR: /tmp/rigrun-locks
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # for the changed paths
          persist-credentials: false
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/rigrun/history
          key: rigrun-${{ github.job }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: rigrun-${{ github.job }}-
      # Without exec, a cancellation would reach the shell and not rigrun.
      - run: exec ci/bootstrap invoke ci.distributed --device cuda
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: test-reports
          path: test-reports
          overwrite: true
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: ~/.cache/rigrun/history
          key: rigrun-${{ github.job }}-${{ github.run_id }}-${{ github.run_attempt }}
