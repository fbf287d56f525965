# A job for each cell of the project's suites, and a gate over all of them.
# Make `gate` the required check.
name: rigrun

on:
  pull_request:
  merge_group:
  push:
    branches: [main, master]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  # Where pip finds rigrun: a git+https URL, or a wheel's URL or path. Set it under Settings,
  # Secrets and variables, Actions, Variables.
  RIGRUN_SOURCE: ${{ vars.RIGRUN_SOURCE }}

defaults:
  run:
    working-directory: ./

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      matrix: ${{ steps.cells.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install "${RIGRUN_SOURCE:?set this repository variable to the URL of rigrun}"
      # For more cells, add flags such as --python 3.10,3.13 --device cpu,cuda --shards 2
      - id: cells
        run: rigrun ci.matrix

  test:
    name: ${{ matrix.session }} ${{ matrix.shard }}
    needs: plan
    # A cell for any device but cpu needs a runner that has the device.
    runs-on: ${{ matrix.device == 'cpu' && 'ubuntu-latest' || 'self-hosted' }}
    strategy:
      fail-fast: false
      matrix: ${{ fromJSON(needs.plan.outputs.matrix) }}
    env:
      SESSION: ${{ matrix.session }}
      SHARD: ${{ matrix.shard }}
      HISTORY: rigrun-${{ matrix.suite }}-${{ strategy.job-index }}
      # Every job on the machine must see this one folder. If the runner is a container, mount it.
      RIGRUN_LOCK_DIR: /tmp/rigrun-locks
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # A self-hosted runner may still have another commit of rigrun under the same version.
      - run: python -m pip install --force-reinstall "$RIGRUN_SOURCE"
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/rigrun/history
          key: ${{ env.HISTORY }}-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ${{ env.HISTORY }}-
      # Without exec, a cancellation would reach the shell and not rigrun.
      - run: exec nox -s "$SESSION" -- --shard "$SHARD"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: test-reports-${{ strategy.job-index }}
          path: ./test-reports
          overwrite: true
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: ~/.cache/rigrun/history
          key: ${{ env.HISTORY }}-${{ github.run_id }}-${{ github.run_attempt }}

  gate:
    needs: [plan, test]
    # GitHub counts a required check that was skipped as passed.
    if: always()
    runs-on: ubuntu-latest
    env:
      CELLS: ${{ needs.plan.outputs.matrix }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install "${RIGRUN_SOURCE:?set this repository variable to the URL of rigrun}"
      - uses: actions/download-artifact@v4
        with:
          pattern: test-reports-*
          path: ./test-reports
      - run: exec rigrun report.gate test-reports --expect "$CELLS" --out merged-report
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: merged-report
          path: ./merged-report
          overwrite: true
