"""Lists with a test on each line: plain names, pytest-skip's patterns and TensorRT-LLM's waives."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from rigrun.config.flags import last_value
from rigrun.model.case import Test
from rigrun.plan.name_lists.entry import Entry, Setting

_PATTERN = re.compile(r'(.+)\[r"(.*)"\]@regexp')
# These two apply only after what looks like a pytest id: a ctest name can be anything.
_WAIVE = re.compile(
    r"(?=full:|unittest/|\S*\.py\b)([^\[]+?|.+?\][^\[\]]*?)"
    r"\s+(SKIP|XFAIL|UNSTABLE|TIMEOUT|ISOLATION)\b\s*(\(.*|[^\]]*)"
)
_TEMPLATE = re.compile(r"%\s*(if|for)\s|<%|\S*\.py\b.*\s\$\{.*\}$")


class Lines:
    """The entries of any number of such lists."""

    def __init__(self, setting: Setting, *, to_keep: bool) -> None:
        self._to_keep = to_keep
        self._prefix = last_value(setting.args, "--test-prefix")
        self._names: defaultdict[str, list[Entry]] = defaultdict(list)
        self._ids: defaultdict[str, list[Entry]] = defaultdict(list)
        self._patterns: defaultdict[str, list[tuple[re.Pattern[str], Entry]]] = defaultdict(list)

    def add(self, path: str, source: str) -> Iterator[Entry]:
        for number, line in enumerate(map(str.strip, source.split("\n")), 1):
            if line and not line.startswith("#"):
                # To pytest-skip, a `#` after the start of a line is part of the name.
                bare = line if line.endswith("@regexp") else re.sub(r"\s#.*", "", line).strip()
                entry = Entry(path, number, bare)
                self._add(entry, line)
                yield entry

    def _add(self, entry: Entry, line: str) -> None:
        if entry.text.endswith("@regexp"):
            self._add_pattern(entry)
        elif _TEMPLATE.match(entry.text):
            raise entry.refused("rigrun runs no Mako template; give it the rendered list")
        elif waive := _WAIVE.fullmatch(entry.text):
            self._add_waive(entry, *waive.groups())
        else:
            for name in {entry.text, line}:
                self._names[name].append(entry)

    def _add_pattern(self, entry: Entry) -> None:
        if not (found := _PATTERN.fullmatch(entry.text)):
            raise entry.refused('a line that ends in @regexp must read NAME[r"PATTERN"]@regexp')
        try:
            self._patterns[found[1]].append((re.compile(found[2]), entry))
        except (re.error, OverflowError, RecursionError) as error:
            raise entry.refused(f"not a regular expression: {error}") from None

    def _add_waive(self, entry: Entry, name: str, marker: str, reason: str) -> None:
        if self._to_keep:
            raise entry.refused(f"an include list only names tests; remove {marker} and its reason")
        if marker != "SKIP":
            raise entry.refused(
                f"a test marked {marker} still runs, which an exclude list cannot say; write SKIP,"
                " or move it to the known failures"
            )
        if reason and not re.match(r"\(.+\)", reason):
            raise entry.refused("the reason after SKIP must be in parentheses")
        prefix = self._prefix and f"{self._prefix}/"
        if name.startswith("full:"):
            platform, _, name = name.removeprefix("full:").partition("/")
            if platform not in (self._prefix, self._prefix.partition("-")[0]):
                prefix = f"{platform}/"
        self._ids[prefix + name].append(entry)
        if name.startswith("unittest/"):  # There, one test runs each unit test in a subprocess.
            self._ids[f"{prefix}test_unittests.py::test_unittests_v2[{name}]"].append(entry)

    def naming(self, test: Test) -> list[Entry]:
        found = [*self._ids.get(test.id, ())]
        if self._names:
            found += [entry for name in _names_of(test) for entry in self._names.get(name, ())]
        for whole in (test.id, test.name) if self._patterns else ():
            name, _, parameters = whole.partition("[")
            patterns = self._patterns.get(name, ())
            found += [entry for pattern, entry in patterns if pattern.match(parameters[:-1])]
        return found


def _names_of(test: Test) -> Iterator[str]:
    """A test's id, name or file, or the class or function that holds it."""
    yield from (test.id, test.name, f"{test.classname}.{test.name}", test.id.partition("::")[2])
    path = PurePosixPath(test.file)
    yield from (path.name, path.stem)
    scopes = test.id.partition("[")[0].split("::")
    for end in range(1, len(scopes) + 1):
        yield from ("::".join(scopes[:end]), "::".join(scopes[1:end]), scopes[end - 1])
