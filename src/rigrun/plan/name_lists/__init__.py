"""Read the lists of tests that projects already keep. Each form means what it does at home."""

from collections.abc import Iterable
from pathlib import Path

from rigrun.base import files
from rigrun.model.case import Test
from rigrun.plan.name_lists.disabled import DisabledTests
from rigrun.plan.name_lists.entry import Entry, Setting
from rigrun.plan.name_lists.lines import Lines
from rigrun.plan.name_lists.skip_dict import SkipDicts

__all__ = ["Setting", "TestList", "read"]

_Form = Lines | SkipDicts | DisabledTests


class TestList:
    """The tests that a suite's `exclude` or `include` files name. Ask with `test in the_list`."""

    def __init__(self, setting: Setting, *, to_keep: bool) -> None:
        self._lines = Lines(setting, to_keep=to_keep)
        self._disabled = DisabledTests(setting)
        self._skip_dicts = SkipDicts(setting)
        self._in_use: dict[_Form, None] = {}
        self._entries: list[Entry] = []
        self._matched: set[Entry] = set()

    def add(self, path: Path) -> None:
        forms: dict[str, _Form] = {".py": self._skip_dicts, ".json": self._disabled}
        form = forms.get(path.suffix, self._lines)
        self._in_use[form] = None
        self._entries += form.add(str(path), files.read_text(path))

    @property
    def files(self) -> dict[str, None]:
        """The keys of its `skip_dict` files."""
        return self._skip_dicts.keys

    def locate(self, root: Path | None) -> None:
        """Say which folder the tests' files are relative to."""
        self._skip_dicts.locate(root)

    def has_name_of(self, test: Test) -> bool:
        """Whether it names a test or a file whole, whatever that holds."""
        entries = self._lines.naming(test) + self._skip_dicts.naming_file(test.file)
        self._matched.update(entries)
        return bool(entries)

    def __contains__(self, test: Test) -> bool:
        entries = [entry for form in self._in_use for entry in form.naming(test)]
        self._matched.update(entries)
        return bool(entries)

    def unmatched(self) -> list[Entry]:
        """The entries that have named none of the tests asked about so far."""
        return [entry for entry in self._entries if entry not in self._matched]


def read(
    paths: Iterable[str], setting: Setting | None = None, *, to_keep: bool = False
) -> TestList:
    listed = TestList(setting or Setting(), to_keep=to_keep)
    for path in dict.fromkeys(paths):
        listed.add(Path(path))
    return listed
