"""Act on a module as soon as the suite has imported it. Nothing here imports one."""

import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any


class ImportHooks:
    """Calls back after a module's first import. It is a finder on `sys.meta_path` until `stop`."""

    def __init__(self) -> None:
        self._callbacks: dict[str, list[Callable[[Any], object]]] = defaultdict(list)
        sys.meta_path.insert(0, self)

    def after(self, name: str, callback: Callable[[Any], object]) -> None:
        """`callback` gets the module before the importer does."""
        if name in sys.modules:
            callback(sys.modules[name])
        else:
            self._callbacks[name].append(callback)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._callbacks:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        specs = (getattr(f, "find_spec", PathFinder.find_spec)(name, path, target) for f in others)
        spec = next(filter(None, specs), None)
        loader: Any = spec and spec.loader
        # Leave alone a loader that takes no attributes, or that has been patched already.
        if not hasattr(loader, "__dict__") or "exec_module" in vars(loader):
            return spec

        def execute(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            for callback in self._callbacks.pop(module.__name__, ()):
                callback(module)

        loader.exec_module = execute
        return spec

    def stop(self) -> None:
        self._callbacks.clear()
        with suppress(ValueError):
            sys.meta_path.remove(self)
