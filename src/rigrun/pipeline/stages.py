"""Choose a pipeline's scopes and variants, and cross them into stages."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rigrun.base.errors import UsageError, unknown
from rigrun.ci.trigger import Trigger
from rigrun.config.flags import apply
from rigrun.config.history import anchored
from rigrun.config.load import pick
from rigrun.config.pipelines import Part, Pipeline, Step
from rigrun.config.placeholders import fill
from rigrun.config.schema import Config, Suite, changed
from rigrun.config.values import variables
from rigrun.pipeline import rules
from rigrun.pipeline.flags import PipelineFlags
from rigrun.plan import axes
from rigrun.plan.cell import escape


@dataclass(frozen=True)
class Selection:
    """The scopes and variants that the flags and the rules have chosen."""

    scopes: Mapping[str, Part]
    """Each with its chosen suites. In a pipeline without scopes, each stands for one suite."""
    variants: tuple[str, ...]
    """Starts with "" if there are `plain` suites."""
    plain: tuple[str, ...]
    """The suites that no variant repeats. They run once, as they are."""
    notes: tuple[str, ...]
    """What was left out."""


@dataclass(frozen=True)
class Stage:
    """Suites that share a scope's and a variant's set-up."""

    scope: str
    variant: str
    setup: tuple[Step, ...]
    env: Mapping[str, str | None]
    suites: tuple[Suite, ...]
    originals: Mapping[str, str]
    """What the configuration calls each suite, by its name here."""
    flags: PipelineFlags

    @property
    def name(self) -> str:
        return " ".join(filter(None, (self.scope, self.variant)))


def select(pipeline: Pipeline, flags: PipelineFlags, trigger: Trigger) -> Selection:
    notes = []

    def wanted(names: Sequence[str], parts: Mapping[str, Part], asked: object) -> Iterator[str]:
        for name in names:
            if not (asked or flags.force) and (
                why := rules.why_not_selected(parts[name].when, trigger)
            ):
                notes.append(f"{name} was left out: {why}")
            else:
                yield name

    parts = pipeline.scopes or {name: Part((name,)) for name in pipeline.suites}
    asked = "all" if flags.ut is None and trigger.event == "schedule" else flags.ut
    parts, asked = _narrowed(parts, asked)
    if not (names := _named("scope" if pipeline.scopes else "suite", parts, asked)):
        raise UsageError(f"no scope runs by default; choose from {', '.join(parts)} with --ut")
    scopes = {name: parts[name] for name in wanted(names, parts, asked)}
    names = _named("variant", pipeline.variants, flags.variant)
    variants = tuple(wanted(names, pipeline.variants, flags.variant))
    suites = dict.fromkeys(suite for name in scopes for suite in parts[name].suites)
    plain = tuple(s for s in suites if not any(pipeline.variants[v].repeats(s) for v in names))
    if plain and flags.variant not in (None, "all"):
        if len(plain) == len(suites) and not notes:
            raise UsageError(
                f"ci.{pipeline.name}: the chosen variants repeat none of the chosen suites"
            )
        notes += [f"{suite} was left out: no chosen variant repeats it" for suite in plain]
        plain = ()
    # They go first, because what a variant installs stays.
    return Selection(scopes, ("", *variants) if plain else variants, plain, tuple(notes))


def _narrowed(parts: Mapping[str, Part], asked: str | None) -> tuple[dict[str, Part], str | None]:
    """`SCOPE/SUITE` chooses a scope with only that suite."""
    names = [name.strip().partition("/") for name in (asked or "").split(",")]
    whole, narrowed = {name for name, slash, _ in names if not slash}, dict(parts)
    for name in {name for name, _, _ in names} & parts.keys() - whole:
        suites = [suite for scope, _, suite in names if scope == name]
        if foreign := [suite for suite in suites if suite not in parts[name].suites]:
            raise UsageError(f"--ut {name}: {unknown('suite', foreign[0], parts[name].suites)}")
        narrowed[name] = replace(parts[name], suites=tuple(suites))
    return narrowed, asked and ",".join(name for name, _, _ in names)


def _named(kind: str, parts: Mapping[str, Part], asked: str | None) -> list[str]:
    if asked is None or (asked == "all" and asked not in parts):
        return [name for name, part in parts.items() if asked or part.default]
    names = list(dict.fromkeys(name.strip() for name in asked.split(",")))
    for name in names:
        if name not in parts:
            raise UsageError(unknown(kind, name, parts))
    return names


def cross(
    config: Config,
    pipeline: Pipeline,
    flags: PipelineFlags,
    selection: Selection,
    values: Mapping[str, str],
    requires: Sequence[str],
) -> Iterator[Stage]:
    """Each variant of each scope. The pipeline is as written, and `values` fill it."""
    scopes = selection.scopes if pipeline.scopes else {"": Part(tuple(selection.scopes))}
    # A cell fills these words again, and its `{out}` is not the pipeline's.
    literal = {key: escape(value) for key, value in values.items()}
    for_suites = {key: value for key, value in literal.items() if key != "out"}
    wanted = axes.parse(flags.axis, pick(config, (s for p in scopes.values() for s in p.suites)))
    history = anchored(fill(pipeline.history, values), Path(config.root))
    seen: dict[str, tuple[str, str, str]] = {}
    for label in selection.variants:
        variant = pipeline.variants[label] if label else Part(selection.plain)
        for name, scope in scopes.items():
            env = scope.env | variant.env
            suites, originals = [], {}
            for suite in pick(config, filter(variant.repeats, scope.suites)):
                parts = (suite.name, _distinction(pipeline, scope, suite.name), label)
                cell = "-".join(filter(None, parts))
                if cell in seen:
                    if seen[cell] != parts:
                        raise UsageError(
                            f"ci.{pipeline.name}: two cells would be called {cell};"
                            " rename a suite, scope or variant"
                        )
                    continue
                seen[cell], originals[cell] = parts, suite.name
                suite = replace(suite, name=cell, device=suite.device or pipeline.device)
                for each in axes.of_suite(suite, flags, wanted):
                    changes: dict[str, Any] = {
                        "requires": (*each.requires, *requires),
                        "pytest": fill(each.pytest, for_suites),
                        "command": fill(each.command, for_suites),
                        "env": fill(each.env, for_suites) | fill(env, literal),
                        "history": each.history if history is None else history,
                        "history_read_only": each.history_read_only or pipeline.history_read_only,
                    }
                    # Without the scope's and the variant's arguments, which waive no `min_tests`.
                    suites.append(apply(flags, changed(each, **changes)))
            if suites:
                args = (*fill((*scope.args, *variant.args), literal), *flags.args)
                yield Stage(
                    scope=name,
                    variant=label,
                    setup=fill((*scope.setup, *variant.setup), values),
                    env=variables(fill(env, values)),
                    suites=tuple(suites),
                    originals=originals,
                    flags=replace(flags, args=args, variant=label or None),
                )


def _distinction(pipeline: Pipeline, scope: Part, suite: str) -> str:
    """Where scopes run a suite in different ways: the first that runs it as `scope` does.

    Scopes that were not chosen count too, so that a cell's name does not depend on `--ut`.
    """
    sharing = {name: other for name, other in pipeline.scopes.items() if suite in other.suites}
    alike = [
        name
        for name, other in sharing.items()
        if (other.env, other.args, other.setup) == (scope.env, scope.args, scope.setup)
    ]
    return "" if len(alike) == len(sharing) else alike[0]
