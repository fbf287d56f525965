"""What the supervisor tells a pytest process on its command line."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """`rigrun.runners.pytest.launcher` writes these as JSON."""

    session: bool
    """This process holds the run's one session. To plugins, any other is an xdist worker."""
    first: bool
    """No other process of this run has started, so this one may clear what an earlier run left."""
    fork: bool
    """False under `--fork never`, which also means that collection is not watched."""
    skip: list[str]
    """The files that killed an earlier attempt to collect."""
    trial: str
    """For a trial, which writes no report: a JSON file that lists more files to leave out."""
    variables: list[str]
    """The environment variables that may differ between workers."""
    announced: list[str]
    """Those of them whose reading calls for more collectors, so the supervisor must hear of it."""
    leads: bool
    """Others may go on from copies of this process, so it tells of what rules out forking."""
    workers: int
    """How many workers there can be at once."""
    fixed: bool
    """The user has chosen `workers`, which then outranks `-n`."""
    seed: int
    """For plugins that shuffle tests, if the user has given them none."""
    uid: str
    """xdist's `testrun_uid`, unless `--testrunuid` gives one."""
