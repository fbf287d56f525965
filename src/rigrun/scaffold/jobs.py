"""A CI job for a project's own suites: a file of ci/templates/, with the project's values in it."""

import ipaddress
import json
import os
import re
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from rigrun.base import files
from rigrun.base.errors import UsageError
from rigrun.config.schema import Config, Suite

_PATHS = {"github": ".github/workflows/rigrun.yml", "gitlab": ".gitlab-ci.yml"}

# These need no escaping in YAML, a shell or a workflow's expression.
_PLAIN_FOLDER = re.compile(r"[\w./+@-]+")
_PLAIN_SOURCE = re.compile(r"[\w./+@:%~#=-]+")


def render(service: Literal["github", "gitlab"], config: Config) -> tuple[str, str]:
    """The job's path, relative to the configuration's folder, and its text."""
    if not (suites := config.own_suites):
        raise UsageError("a CI job needs a suite of the project's own; add one to rigrun.toml")
    root = Path(config.root).absolute()
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)

    job = files.read_text(files.bundled() / "ci" / "templates" / f"{service}-matrix.yml")
    job = job.replace("3.12", f"3.{sys.version_info.minor}")
    if root != top:
        folder = str(root.relative_to(top))
        if not _PLAIN_FOLDER.fullmatch(folder):
            raise UsageError(f"a CI job cannot name the folder {folder!r}; rename it")
        job = job.replace(" ./", f" ./{folder}/")
    fill = _for_github if service == "github" else _for_gitlab
    return os.path.relpath(top / _PATHS[service], root), fill(job, suites, source_of_rigrun())


def _for_github(job: str, suites: Sequence[Suite], source: str) -> str:
    if all(suite.device in (None, "cpu") for suite in suites):
        job = re.sub(r"runs-on: \$.*", "runs-on: ubuntu-latest", job)
    if source:
        job = job.replace("vars.RIGRUN_SOURCE", f"vars.RIGRUN_SOURCE || '{source}'")
    return job


def _for_gitlab(job: str, suites: Sequence[Suite], source: str) -> str:
    shared, name, rest = job.partition("rigrun-cpu:")
    by_device: dict[str, list[str]] = {}
    for suite in suites:
        by_device.setdefault(suite.device or "cpu", []).append(suite.name)
    jobs = [
        (name + rest).replace("cpu", device).replace('["unit"]', json.dumps(names))
        + ("" if device == "cpu" else "  tags: [gpu]\n")
        for device, names in by_device.items()
    ]
    return shared.replace('RIGRUN_SOURCE: ""', f'RIGRUN_SOURCE: "{source}"') + "\n".join(jobs)


def source_of_rigrun() -> str:
    """Where this rigrun was installed from, as pip takes it, if any runner can fetch that. Or "".

    rigrun is in no public index, so its bare name would install whatever someone puts there.
    """
    try:
        origin = json.loads(metadata.distribution("rigrun").read_text("direct_url.json") or "{}")
    except metadata.PackageNotFoundError:
        return ""
    source: str = origin.get("url", "")
    url = urlsplit(source)
    if url.scheme not in ("http", "https") or "@" in url.netloc or _is_local(url.hostname or ""):
        return ""
    if vcs := origin.get("vcs_info"):
        source = f"{vcs['vcs']}+{source}@{vcs['commit_id']}"
    if inside := origin.get("subdirectory"):
        source += f"#subdirectory={inside}"
    return source if _PLAIN_SOURCE.fullmatch(source) else ""  # A query may hold a token.


def _is_local(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_global
    except ValueError:
        return "." not in host or host.endswith((".localhost", ".local"))
