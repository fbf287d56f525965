"""Notice what an installed plugin gathers in a worker, and so lacks when it sums up in the session.

The project's own hooks are judged beforehand, by `project_hooks`. A plugin's cannot be: most are
idle unless an option asks for them, and their code does not show that.
"""

from collections.abc import Iterator, Sized
from pathlib import Path

import pytest

from . import code_origin
from .code_analysis import References
from .listeners import REPLAYED
from .project_hooks import SUMMARY_HOOKS


class PluginState:
    """The lists, dicts and sets that plugins' closing hooks read, and no replayed hook fills."""

    def __init__(self, config: pytest.Config) -> None:
        self._sizes: list[tuple[str, Sized, int]] = []
        closing, replayed = _by_package(config, SUMMARY_HOOKS), _by_package(config, REPLAYED)
        for package, functions in closing.items():
            is_own = lambda file: file.startswith(package)  # noqa: B023, E731
            filled = References(replayed.get(package, ()), is_own).names
            for name, value in References(functions, is_own).state.items():
                if isinstance(value, list | dict | set) and name not in filled:
                    self._sizes.append((Path(package).stem, value, len(value)))

    def grown(self) -> Iterator[str]:
        """The plugins that have gathered something since this object was made."""
        return (plugin for plugin, value, size in self._sizes if len(value) > size)


def _by_package(config: pytest.Config, hooks: tuple[str, ...]) -> dict[str, list[object]]:
    found: dict[str, list[object]] = {}
    for each in code_origin.implementations(config, hooks):
        folder, within, inner = code_origin.file_of(each.function).rpartition("-packages/")
        package = inner.partition("/")[0]
        if (
            within
            and package not in ("_pytest", "rigrun")
            and not code_origin.is_project_hook(each)
        ):
            found.setdefault(folder + within + package, []).append(each.function)
    return found
