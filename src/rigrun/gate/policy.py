"""The files that a suite is judged by: its known failures and its baselines."""

from dataclasses import dataclass
from pathlib import Path

from rigrun.config.schema import Config, Suite
from rigrun.gate import baselines, known
from rigrun.gate.judge import Policy
from rigrun.model.events import Note, Run

_DEFAULT_BASELINE = "rigrun-baseline.json"


@dataclass(frozen=True)
class Standard:
    policy: Policy
    baseline: str

    @classmethod
    def of(cls, config: Config, suite: Suite) -> "Standard":
        path = suite.baseline or str(Path(config.root, _DEFAULT_BASELINE))
        return cls(Policy(known.load(suite.known), baselines.load(path)), path)

    def updated_by(self, run: Run) -> Policy:
        """Store the run's metrics as the baseline, and return the policy that then holds."""
        stored = baselines.update(run, self.baseline)
        run.notes.append(Note(f"stored {stored} metrics in {self.baseline}"))
        return Policy(self.policy.known, baselines.load(self.baseline))
