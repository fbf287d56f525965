"""Suites with planted causes of failure, among tests that pass and tests that only look guilty."""

import json
import random
import textwrap
from dataclasses import dataclass, field

from support import standins

# A failure by chance must be sure to happen in the run that is to be explained.
FIRST_RUN = "PLANTED_FIRST_RUN"
_IMPORTS = f"""
import fcntl, os, random, time
import pytest
import shared
FIRST_RUN = {FIRST_RUN!r} in os.environ
"""
_STATES = [
    ("shared.state[{key!r}] = 1", "shared.state.pop({key!r}, 0)", "{key!r} in shared.state"),
    ("os.environ[{key!r}] = '1'", "os.environ.pop({key!r}, 0)", "{key!r} in os.environ"),
    ("shared.{key} = True", "shared.{key} = False", "getattr(shared, {key!r}, False)"),
]
_WAYS_TO_FAIL = ["assert False", "raise ValueError(random.random())", "os.abort()"]


@dataclass
class Planted:
    """Each method plants one cause. `expected` has the cause and the culprits of each failure."""

    chance: random.Random
    files: dict[str, list[str]] = field(default_factory=dict)
    expected: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    devices: int = 0
    workers: int = 1
    count: int = 0

    def test(self, file, body):
        """Returns its id. Names give nothing away."""
        self.count += 1
        source = textwrap.indent(textwrap.dedent(body).strip(), "    ")
        self.files.setdefault(file, []).append(f"def test_{self.count}():\n{source}\n")
        return f"{file}::test_{self.count}"

    def file(self):
        return f"test_{len(self.files):02}.py"

    def fillers(self, file):
        for _ in range(self.chance.randrange(25)):
            self.test(file, self.chance.choice(["pass", "shared.state['harmless'] = 1"]))

    def failing(self, file, condition, cause, culprits=()):
        body = f"if {condition}:\n    {self.chance.choice(_WAYS_TO_FAIL)}"
        self.fillers(file)
        self.expected[self.test(file, body)] = cause, list(culprits)

    def broken(self):
        self.failing(self.file(), "True", "broken")

    def flaky(self):
        rate = round(self.chance.uniform(0.05, 0.9), 2)
        self.failing(self.file(), f"FIRST_RUN or random.random() < {rate}", "flaky")

    def flaky_by_process(self):
        self.failing(self.file(), "FIRST_RUN or hash('planted') % 2", "flaky")

    def polluted(self, polluters=1, rate=1):
        """A file stays in one worker. An earlier test does the same harm, and undoes it."""
        file, culprits, conditions = self.file(), [], []
        for _ in range(polluters):
            key = f"key_{self.count}"
            spoil, mend, spoilt = (s.format(key=key) for s in self.chance.choice(_STATES))
            self.test(file, f"{spoil}\n{mend}")
            self.fillers(file)
            culprits.append(self.test(file, spoil))
            conditions.append(spoilt)
        conditions.append(f"(FIRST_RUN or random.random() < {rate})")
        self.failing(file, " and ".join(conditions), "polluted", culprits)

    def polluted_by_two(self):
        self.polluted(polluters=2)

    def polluted_sometimes(self):
        self.polluted(rate=0.7)

    def polluted_by_an_import(self):
        key, culprit = f"imported_{self.count}", self.file()
        self.files[culprit] = [f"shared.{key} = True"]
        self.test(culprit, "pass")
        self.failing(self.file(), f"hasattr(shared, {key!r})", "polluted", [culprit])

    def crowded(self):
        """Two tests want one lock. In the first run each waits for the other."""
        self.workers, lock = 2, f"lock-{self.count}"
        wait = "while FIRST_RUN and not os.path.exists({!r}): time.sleep(0.01)".format
        hold = f"""
            with open({lock!r}, "w") as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                open("{lock}-held", "w").close()
                {wait(f"{lock}-tried")}
                time.sleep(0.3)
            """
        want = f"""
            {wait(f"{lock}-held")}
            time.sleep(0.05)
            with open({lock!r}, "w") as file:
                try: fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                finally: open("{lock}-tried", "w").close()
            """
        culprit = self.test(self.file(), hold)
        self.expected[self.test(self.file(), want)] = "crowded", [culprit]

    def device(self):
        """Whichever device the test first runs on is the bad one."""
        self.devices, note = self.chance.choice([2, 4]), f"device-{self.count}"
        body = f"""
            if FIRST_RUN:
                with open({note!r}, "w") as file: file.write(os.environ["CUDA_VISIBLE_DEVICES"])
            with open({note!r}) as file: assert file.read() != os.environ["CUDA_VISIBLE_DEVICES"]
            """
        self.expected[self.test(self.file(), body)] = "device", []

    def fail(self, project):
        """Write the suite, and run it. Returns the result."""
        project.write("shared.py", "state = {}")
        for name, parts in self.files.items():
            project.write(name, "\n".join([_IMPORTS, *parts]))
        if self.devices:
            standins.nvidia(project, self.devices)
        flags = ("--workers", self.workers, "--group", "file", "--timeout", "60")
        result = project.pytest(*flags, env={FIRST_RUN: "1"})
        assert {each["test"] for each in result.summary["new"]} == self.expected.keys(), result
        return result


CAUSES = (
    *("broken", "flaky", "flaky_by_process", "crowded", "device"),
    *("polluted", "polluted_by_two", "polluted_sometimes", "polluted_by_an_import"),
)


def seeded(seed):
    """Two or three of the causes."""
    suite = Planted(chance := random.Random(seed))
    suite.workers = chance.choice([1, 2])
    for cause in chance.sample(CAUSES, chance.choice([2, 3])):
        getattr(suite, cause)()
        suite.fillers(suite.file())
    return suite


def explain(project, *flags, **options):
    """The entries of explained.json, by test."""
    result = project.run("rigrun", "explain", "out", *flags, **options)
    assert result.code == 0, result
    return {
        each["test"]: each for each in json.loads(project.read("out/explained.json"))["failures"]
    }
