"""Make a Python import from a copy of a checkout whatever it would import from the checkout.

This file is copied to a folder on PYTHONPATH as sitecustomize.py, beside `SETTINGS`. It thus runs
in every Python that a test starts, once editable installs have added their paths and finders.
"""

import json
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from types import ModuleType

SETTINGS = "relocated.json"


class Relocation:
    """Leads from the folder `old` to `new`, except for the paths within it that are `kept`."""

    def __init__(self, old: str, new: str, kept: Sequence[str]) -> None:
        self.old, self.new, self.kept = old, new, list(kept)

    def moved(self, path: str) -> str:
        """A link that leaves the checkout, as a virtual environment's Python is, stays as it is."""
        if not path.startswith("/"):
            return path
        real = os.path.realpath(path)
        if not _is_within(real, self.old) or any(_is_within(real, kept) for kept in self.kept):
            return path
        return self.new + real.removeprefix(self.old) + ("/" if path.endswith("/") else "")

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        found = (each.find_spec(name, path, target) for each in later if hasattr(each, "find_spec"))
        if not (spec := next(filter(None, found), None)):
            return None
        if not spec.origin or not spec.has_location:
            folders = list(spec.submodule_search_locations or ())
            if (moved := list(map(self.moved, folders))) != folders:  # A namespace package.
                spec.submodule_search_locations = moved
            return spec
        if (origin := self.moved(spec.origin)) == spec.origin:
            return spec
        if not os.path.exists(origin):  # noqa: PTH110
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return spec_from_file_location(name, origin)


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _install() -> None:
    folder = __file__.rpartition("/")[0]
    with open(f"{folder}/{SETTINGS}", "rb") as file:  # noqa: PTH123
        relocation = Relocation(**json.load(file))
    for place, entry in enumerate(sys.path):
        if os.path.exists(moved := relocation.moved(entry)):  # noqa: PTH110
            sys.path[place] = moved
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    hidden = PathFinder.find_spec(__name__)
    sys.meta_path.insert(0, relocation)
    if hidden and hidden.loader:  # The sitecustomize that this one has taken the place of.
        sys.modules[__name__] = module = module_from_spec(hidden)
        hidden.loader.exec_module(module)


if __name__ == "sitecustomize":
    _install()
