"""Fill a new environment: first from the lock file, then with torch, then with all the rest."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from rigrun.base import console, files, text
from rigrun.base.errors import MachineError, UsageError
from rigrun.envs import interpreters, torch
from rigrun.envs.locks import Lock
from rigrun.envs.project import Project, check_names
from rigrun.envs.torch import Source
from rigrun.envs.uv import Uv

_EXTENSIONS = ("torchvision", "torchaudio")
"""These are linked against one build of torch, and fail to load beside any other."""
_TRITONS = (
    *("triton", "triton-rocm", "triton-xpu"),
    *("pytorch-triton", "pytorch-triton-rocm", "pytorch-triton-xpu"),
)
_COMPANIONS = (
    *("torch", *_EXTENSIONS, *_TRITONS, "torchao", "torchcodec", "torchrec", "torchtext"),
    *("torchtune", "torch-tensorrt", "xformers", "fbgemm-gpu", "fbgemm-gpu-genai"),
)
"""The packages that PyTorch's indexes have in a build for each kind of device."""
_CUDA_LIBRARIES = re.compile(
    r"nvidia-(cu(blas|da|dnn|fft|file|rand|solver|sparse)|nccl|nv(jitlink|shmem|tx)).*"
    r"|cuda-(toolkit|bindings)"
)
_UNSOLVABLE = "No solution found"


class _Unavailable(MachineError):
    """torch cannot be had from one source. The next may have it."""


class _Mismatch(UsageError):
    """One source of torch has no extension to go with it. The next may have both."""


def create(folder: Path, cwd: Path, base: str | None, minor: str, cache: Path | None = None) -> Uv:
    """Make an empty environment. Without a `base`, uv downloads one, if its settings allow that."""
    uv = Uv(folder, cwd).with_pips_settings()
    if cache and not uv.env.get("UV_OFFLINE"):
        uv = replace(uv, env={**uv.env, "UV_CACHE_DIR": str(cache)})
    try:
        own = [] if base else ["--managed-python"]
        uv.run("venv", "--no-project", "--python", base or minor, *own, str(folder))
    except MachineError as error:
        if base:
            raise
        raise MachineError(
            f"Python {minor} was not found, and uv could not download it; install it with uv,"
            f" pyenv or conda, for example with `uv python install {minor}`\n{error}"
        ) from None
    return uv


@dataclass
class Installation:
    """Installs what an environment needs. No step moves what an earlier one has settled."""

    uv: Uv
    sources: Sequence[Source]
    """Of torch, best first."""
    wanted: list[str]
    """The arguments of `uv pip install` for all else."""
    lock: Lock | None = None
    over_lock: str = ""
    """The build of torch that was asked for, if it outranks the lock file's."""
    _notices: list[str] = field(default_factory=list)

    def run(self) -> list[str]:
        """Returns what the user should know of the result."""
        if self.lock:
            self._follow(self.lock)
        try:
            if self.sources:
                self._try_each_source()
            else:
                self._add_the_rest(self.uv)
        except MachineError as error:
            if not (self.lock and _UNSOLVABLE in str(error)):
                raise
            misfit = f"what the suite requires does not fit {self.lock.path}"
            raise UsageError(f"{misfit}:\n{error}") from None
        return self._notices

    def _try_each_source(self) -> None:
        for source in self.sources:
            before = self._installed()
            try:
                self._install_with(source)
                self._notices += filter(None, [source.notice])
                return
            except (_Unavailable, _Mismatch) as error:
                if source is self.sources[-1]:
                    raise
                reason = text.first_line(" ".join(str(error).split()), 400)
                console.say(f"that will not do: {reason}")
            if added := [name for name in self._installed() if name not in before]:
                self.uv.run("pip", "uninstall", self.uv.python, *added)

    def _follow(self, lock: Lock) -> None:
        console.say(f"installing from {lock.path}")
        locked = lock.plan(self.uv, interpreters.probe(f"{self.uv.folder}/bin/python").version)
        without: list[str] = []
        if self.over_lock and not torch.is_version(self.over_lock, locked.get("torch", "")):
            without = [n for n in locked if n in _COMPANIONS or _CUDA_LIBRARIES.match(n)]
            # The new torch brings its own Triton and CUDA libraries, if it needs any.
            self.wanted += sorted({*locked} & {*_COMPANIONS} - {"torch", *_TRITONS})
            if "torch" in locked:
                self._notices.append(
                    f"torch {locked['torch']} of {lock.path.name} is replaced, as asked, and so are"
                    " its companions and what it needs in other versions; all else is as locked"
                )
        elif "torch" in locked:
            self.sources = []
        lock.install(self.uv, without)
        # A copy of a project's folder would go stale with the next edit.
        for package in self._installed().values():
            folder, editable = _folder_of(package)
            if folder and not editable:
                self.uv.install("--no-deps", "--reinstall", "-e", str(folder))

    def _install_with(self, source: Source) -> None:
        """torch comes first, since a package that is built without isolation may import it."""
        uv = self.uv.for_driver(source.driver)
        console.say(f"installing {source}")
        request = [source.requirement, *source.options]
        if self.lock and not self.over_lock:
            request += self._keep_locked(self.lock)
        try:
            fitting = self._fitting(uv, source, request)
            if source.origin:
                self._install_from_index(source, request, fitting)
            else:
                uv.install(*request, *fitting)
        except MachineError as error:
            raise _Unavailable(str(error)) from None
        self._add_the_rest(uv, source)

    def _fitting(self, uv: Uv, source: Source, request: list[str]) -> list[str]:
        """The version of torch that the other requirements allow, if that can be told yet."""
        if not self.wanted:
            return []
        try:
            plan = uv.plan("pip", "install", *request, *self.wanted, *_with_its_index(source))
        except MachineError as error:
            if _UNSOLVABLE in str(error):
                raise
            return []  # A package may need torch even to tell what it requires.
        return [f"torch=={plan['torch']}"] if plan.get("torch") else []

    def _install_from_index(self, source: Source, request: list[str], fitting: list[str]) -> None:
        only, alone = self.uv.with_only(source.origin), ("--no-deps", *_prereleases(source))
        try:
            only.install(*request, *fitting, *alone)
        except MachineError:  # The plan may have seen a torch elsewhere, as in a find-links folder.
            only.install(*request, *alone)
        self._add_companions(source, request)
        try:
            self.uv.install(*request, *self._keep_companions())
        except MachineError:  # A vendor's torch may need a runtime that only its own index has.
            self.uv.install(*request, *self._keep_companions(), "--index", source.origin)

    def _add_companions(self, source: Source, request: list[str]) -> None:
        """Install from torch's index those companions that `request` will need, and nothing else.

        uv would take any name from the first index that has it, and PyTorch's has old copies of
        common packages. So uv only plans with that index, and the plan's companions are installed.
        """
        both = _with_its_index(source)
        for name, version in self.uv.plan("pip", "install", *request, *both).items():
            if not (version and name in _COMPANIONS):
                continue
            pin = (f"{name}=={version}", "--no-deps")
            if name not in ("torch", *_EXTENSIONS):
                self.uv.install(*pin, *both)
                continue
            try:
                self.uv.with_only(source.origin).install(*pin)
            except MachineError as error:
                raise _Mismatch(
                    f"torch's index has no {name} that fits, and one from elsewhere would be of"
                    f" another build; choose another index or torch\n{error}"
                ) from None

    def _add_the_rest(self, uv: Uv, source: Source | None = None) -> None:
        if not self.wanted:
            return
        console.say(f"installing {' '.join(self.wanted)}")
        # torch is named again, so that no other requirement replaces the chosen build.
        request = [*self.wanted, *([source.requirement, *source.options] if source else [])]
        if self.lock:
            request += self._keep_locked(self.lock)
        if source and source.origin:
            self._add_companions(source, request)
            request += self._keep_companions()
        before = self._installed()
        uv.install(*request)
        self._check_extensions(before)

    def _keep_locked(self, lock: Lock) -> list[str]:
        """What is installed stays, and what is added takes the lock file's version, if any."""
        pins = lock.versions
        if self.over_lock:
            pins = {n: v for n, v in pins.items() if n not in _COMPANIONS}
        for name, package in self._installed().items():
            pins[name] = "" if _folder_of(package)[0] else package.version
        return self._constraints("locked", [f"{n}=={v}" for n, v in pins.items() if v])

    def _keep_companions(self) -> list[str]:
        pins = [f"{n}=={p.version}" for n, p in self._installed().items() if n in _COMPANIONS]
        return self._constraints("torch", pins)

    def _constraints(self, name: str, lines: list[str]) -> list[str]:
        path = self.uv.folder / f"{name}-constraints.txt"
        with files.replacing(path) as file:
            file.write("\n".join(lines))
        return ["--constraints", path.as_uri()]  # uv would split a path at its spaces.

    def _installed(self) -> dict[str, metadata.Distribution]:
        folders = self.uv.folder.glob("lib/*/site-packages/*.dist-info")
        return {canonicalize_name(p.name): p for p in map(metadata.PathDistribution, folders)}

    def _check_extensions(self, trusted: Collection[str]) -> None:
        """Refuse a torchvision or torchaudio of another build than torch.

        Those from the lock file, from torch's own index, or named by file or URL are trusted.
        """
        installed = self._installed()
        if "torch" not in installed:
            return
        for name in _EXTENSIONS:
            extension = installed.get(name)
            if not extension or name in trusted or extension.read_text("direct_url.json"):
                continue
            pairs = zip(_builds(installed["torch"]), _builds(extension), strict=True)
            if not any(ours == theirs for ours, theirs in pairs):
                raise _Mismatch(
                    f"{name} {extension.version} is not from the same build as torch"
                    f" {installed['torch'].version}, and would not load; name a matching wheel"
                    " in `requires`, or take both from one --torch-index"
                )

    def check_extras(self, project: Project) -> None:
        for package in self._installed().values():
            folder, _ = _folder_of(package)
            if folder and folder.resolve() == project.folder.resolve():
                provided = package.metadata.get_all("Provides-Extra") or []
                check_names("extra", project.extras, provided, project.folder)


def _with_its_index(source: Source) -> list[str]:
    """The options under which uv looks in torch's index first, and then in the others."""
    if not source.origin:
        return []
    return ["--index", source.origin, "--index-strategy=unsafe-first-match", *_prereleases(source)]


def _prereleases(source: Source) -> list[str]:
    names = _COMPANIONS if source.prerelease else ()
    return [f"--prerelease-package={name}=allow" for name in names]


def _folder_of(package: metadata.Distribution) -> tuple[Path | None, bool]:
    """The project that it was installed from, if any, and whether it is editable."""
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if "dir_info" not in origin:
        return None, False
    return Path(unquote(urlsplit(origin["url"]).path)), bool(origin["dir_info"].get("editable"))


def _builds(package: metadata.Distribution) -> Iterator[str]:
    """What it was built for, as its wheel's version says, and as its own version.py does.

    The default index allows no label such as `+cu130` in the first.
    """
    module = Path(str(package.locate_file(f"{package.name.lower()}/version.py")))
    code = module.read_text(errors="replace") if module.is_file() else ""
    told = re.search(r"^__version__\b.*", code, re.MULTILINE)
    for version in (package.version, told[0] if told else package.version):
        label = re.search(r"\+(cpu|xpu|cu\d+|rocm\d+)?", version)
        yield label[0] if label else ""
