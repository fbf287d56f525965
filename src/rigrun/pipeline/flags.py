"""A pipeline's flags: the run flags, those below, and one for each of its inputs."""

import keyword
from typing import Annotated, Any

import msgspec

from rigrun.base.errors import UsageError
from rigrun.config.containers import EngineName
from rigrun.config.decode import INTERNAL
from rigrun.config.flags import RunFlags
from rigrun.config.pipelines import Pipeline
from rigrun.config.placeholders import OF_A_PIPELINE
from rigrun.config.values import Duration, about


class PipelineFlags(RunFlags, frozen=True):
    """The flags that every pipeline has."""

    image: Annotated[
        str | None, about("The image to run in; none means the host.", heading="Pipeline")
    ] = None
    engine: Annotated[EngineName | None, about("docker or podman.")] = None
    upload: Annotated[str | None, about("Where the reports go; none means nowhere.", "ADDRESS")] = (
        None
    )
    ut: Annotated[
        str | None, about("Scopes (or suites, or SCOPE/SUITE), with commas; or all.", "NAMES")
    ] = None
    variant: Annotated[str | None, about("Variants, with commas between; or all.", "NAMES")] = None
    base: Annotated[
        str | None, about("The commit that changed paths are counted from.", "COMMIT")
    ] = None
    force: Annotated[bool, about("Run whatever the rules say.")] = False
    explain: Annotated[bool, about("After a failure, find its cause by experiment.")] = False
    no_explain: Annotated[bool, about("Do not, whatever the pipeline says.")] = False
    pipeline_timeout: Annotated[Duration | None, about("Limit for the whole pipeline.")] = None
    step_timeout: Annotated[Duration | None, about("Limit for a set-up or teardown step.")] = None


_OF_INVOKE = ("context", "self", "help")
_TAKEN = (*PipelineFlags.__struct_fields__, *OF_A_PIPELINE, *_OF_INVOKE, *keyword.kwlist)
_YIELDING = (
    "allow_empty",
    "axis",
    "caches",
    "download_python",
    "explain",
    "fork",
    "history",
    "history_read_only",
    "list",
    "no_explain",
    "overlap",
    "repeat",
    "resume",
)
"""Run flags whose names a released configuration may have for inputs. The input then wins."""


def field_of(name: str) -> str:
    """The field that holds an input's value. A last underscore is not part of its flag."""
    return f"{name}_" if name in _YIELDING else name


def check_inputs(pipeline: Pipeline) -> None:
    for name in pipeline.inputs:
        if name not in _YIELDING and (name in _TAKEN or not name.isidentifier()):
            raise UsageError(
                f"pipelines.{pipeline.name}.inputs.{name}: choose a name of letters, digits and _"
                " that no flag or placeholder has, and that Python and Invoke do not reserve"
            )


def flags_of(pipeline: Pipeline) -> type[PipelineFlags]:
    check_inputs(pipeline)
    fields: list[tuple[str, Any, object]] = []
    for name, spec in pipeline.inputs.items():
        if name in _YIELDING:
            fields.append((name, Annotated[Any, INTERNAL], getattr(PipelineFlags(), name)))
        default = f" Default: {spec.default}." if spec.default else ""
        description = (spec.description or f"Fills {{{name}}}.") + default
        value = "|".join(spec.choices) or ("ARGS" if spec.split else "")
        meta = about(description, value, heading="Inputs")
        fields.append((field_of(name), Annotated[str | None, meta], None))
    kind = msgspec.defstruct("Flags", fields, bases=(PipelineFlags,), frozen=True)
    assert issubclass(kind, PipelineFlags)
    return kind
