"""What a run is judged by: its suite's known failures and baselines."""

from dataclasses import dataclass
from pathlib import Path

from rigrun.config.schema import Config, Suite
from rigrun.gate import baselines, known
from rigrun.gate.baselines import Baselines
from rigrun.gate.known import Entry

_DEFAULT_BASELINE = "rigrun-baseline.json"


@dataclass(frozen=True)
class Policy:
    """Where a part is None, a run keeps what an earlier gate made of it."""

    known: tuple[Entry, ...] | None = None
    baselines: Baselines | None = None

    @classmethod
    def of(cls, config: Config, suite: Suite) -> "Policy":
        return cls(known.load(suite.known), baselines.load(baseline_path(config, suite)))


def baseline_path(config: Config, suite: Suite) -> str:
    return suite.baseline or str(Path(config.root, _DEFAULT_BASELINE))
