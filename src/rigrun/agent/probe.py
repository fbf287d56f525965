"""Describe this interpreter as JSON, without the seconds that importing torch takes."""

import importlib.util
import json
import os
import re
import sys
import zlib
from contextlib import suppress
from pathlib import Path

_COMPILERS = re.compile(r"\w*(triton|nvcc|nvrtc|cuda_toolkit|cutlass)", re.IGNORECASE)


def main(_args: list[str]) -> int:
    torch, pytest = _folder("torch"), _folder("pytest")
    build = _constants(torch / "version.py") if torch else {}
    in_import_order = _packages()
    packages = sorted(set(in_import_order))
    facts = {
        "path": sys.executable,
        "version": ".".join(map(str, sys.version_info[:3])),
        "pytest": pytest is not None,
        "pytest_version": _pytest_version(),
        "torch": str(build.get("__version__", "unknown" if torch else "")),
        "torch_dir": str(torch or ""),
        "torch_stamp": _digest(_times(torch)) if torch else "",
        "torch_version_keys": [key for key, value in build.items() if value and key[0] != "_"],
        "abi": _abi(torch) if torch else None,
        "packages": _digest(packages),
        "compilers": _digest([*filter(_COMPILERS.match, packages), build.get("git_version")]),
        "versions": _versions(in_import_order),
        "recompiles": any(_recompiles(folder) for folder in (torch, pytest) if folder),
    }
    print("\n" + json.dumps(facts), flush=True)  # own line: sitecustomize or torch may print
    return 0


def _pytest_version() -> str:
    internals = _folder("_pytest")
    return str(_constants(internals / "_version.py").get("version", "")) if internals else ""


def _packages() -> list[str]:
    """The name and version of each, as its folder of metadata gives them, in import order."""
    names: list[str] = []
    for folder in sys.path:
        with suppress(OSError):
            names += os.listdir(folder)  # noqa: PTH208
    return [name for name in names if name.endswith((".dist-info", ".egg-info"))]


def _versions(packages: list[str]) -> dict[str, str]:
    """Of two copies of a package, the one that would be imported counts."""
    named = (Path(name).stem.lower().split("-") for name in reversed(packages))
    return {words[0]: words[1] for words in named if len(words) > 1}


def _times(package: Path) -> list[int]:
    """When its own files and its libraries were written. A build from source keeps its version."""
    paths = sorted([*package.glob("*.py"), *package.glob("lib/*.so")])
    return [path.lstat().st_mtime_ns for path in paths]


def _digest(facts: object) -> str:
    return f"{zlib.crc32(repr(facts).encode(errors='replace')):08x}"


def _abi(torch: Path) -> int | None:
    """Under the new ABI, the names of torch's own C++ functions mention `std::__cxx11`."""
    try:
        return int(
            bool(re.search(rb"_ZN3c10\w*St7__cxx11", (torch / "lib/libc10.so").read_bytes()))
        )
    except OSError:
        pass  # a source tree, say, whose libraries lie elsewhere
    try:
        return int(importlib.import_module("torch")._C._GLIBCXX_USE_CXX11_ABI)
    except Exception:
        return None


def _folder(package: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    return Path(spec.origin).parent if spec and spec.origin else None


def _constants(path: Path) -> dict[str, object]:
    values: dict[str, object] = {}
    if path.is_file():
        exec(path.read_text(encoding="utf-8"), values)
    return values


def _recompiles(package: Path) -> bool:
    """Whether a package ships no bytecode, and Python will not be able to keep any."""
    if (
        sys.pycache_prefix
        or Path(importlib.util.cache_from_source(package / "__init__.py")).exists()
    ):
        return False
    return sys.dont_write_bytecode or not os.access(package, os.W_OK)
