"""Inject seeded faults into runs of rigrun, and check what it reports. See `python -m chaos -h`.

rigrun is a black box here. A round goes through these modules in order:

    plan      a seed gives the suites, the options and the faults
    project   writes them to a folder, with `inside` as the conftest
    play      runs rigrun there, and `strikes` sends the signals from outside
    oracle    compares the `reports` with the plan and with the suite's own `record`
"""
