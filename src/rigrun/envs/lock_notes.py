"""Say when a project has a lock file that a run does not follow."""

from pathlib import Path

from rigrun.config.schema import Suite
from rigrun.envs.interpreters import Interpreter

_FOLLOWED = ("uv.lock", "pylock.toml", "pylock.*.toml")
_FOREIGN = ("poetry.lock", "pdm.lock", "Pipfile.lock")


def note(suite: Suite, interpreter: Interpreter, *, managed: bool) -> str:
    """Empty, if there is nothing to say."""
    if suite.lock and not managed:
        return (
            f"{Path(suite.lock).name} is not followed, since this run uses {interpreter.path}"
            f" as it is; `nox -s {suite.name}` follows it"
        )
    has_a_table = Path(suite.root).is_absolute() and not suite.bundled  # `rigrun pytest` has none.
    if suite.lock is not None or not has_a_table:
        return ""
    for folder in map(Path, dict.fromkeys((suite.root, suite.cwd))):
        # `uv sync` keeps the project's own .venv in step with its lock file.
        synced = Path(interpreter.path).is_relative_to(folder.absolute() / ".venv")
        if (name := _first(folder, _FOLLOWED)) and not synced:
            return (
                f'{name} is not followed; set lock = "{name}" in suite {suite.name} for its'
                " managed environments, or lock = false to hear no more of it"
            )
        if (name := _first(folder, _FOREIGN)) and managed:
            return (
                f"{name} is not followed; export it to a pylock.toml and name that in `lock`,"
                " or set lock = false to hear no more of it"
            )
    return ""


def _first(folder: Path, patterns: tuple[str, ...]) -> str | None:
    return next((path.name for pattern in patterns for path in sorted(folder.glob(pattern))), None)
