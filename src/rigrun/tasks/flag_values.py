"""What the help calls a flag's value: `--workers=N`, `--fork=auto|never`."""

from collections.abc import Callable, Iterable

from invoke import ParserContext
from msgspec import inspect as types

from rigrun.config.flags import Option, RunFlags, options
from rigrun.config.values import Duration

_invokes_help_for = ParserContext.help_for


def value_name(option: Option) -> str:
    """As its help names it, else as the run flag of that name does, else by its type or name."""
    run_flag = next((each for each in options(RunFlags) if each.name == option.name), option)
    by_type = "|".join(_forms(types.type_info(option.type)))
    last_word = option.name.rstrip("_").rpartition("_")[2].upper()
    return option.value or run_flag.value or by_type or last_word


def _forms(kind: types.Type) -> Iterable[str]:
    match kind:
        case types.Metadata(extra={"choices": choices}):
            return map(str, choices())
        case types.Metadata(type=inner):
            return _forms(inner)
        case types.UnionType(types=members):
            return [form for member in members for form in _forms(member)]
        case types.LiteralType(values=values):
            return map(str, values)
        case types.IntType() | types.FloatType():
            return ["N"]
        case types.CustomType(cls=cls) if cls is Duration:
            return ["DURATION"]
    return []


class _Help(str):
    """The help text of one of rigrun's flags that takes a value."""

    value_name: Callable[[], str]
    """A function, so that a run which shows no help spends no time on it."""


def help_text(option: Option) -> str:
    """What to give Invoke as the help of a flag."""
    words = _Help(option.help)
    words.value_name = lambda: value_name(option)
    return option.help if option.switch else words


def _help_for(context: ParserContext, flag: str) -> tuple[str, str]:
    spelt, words = _invokes_help_for(context, flag)
    return (f"{flag}={words.value_name()}" if isinstance(words, _Help) else spelt), words


def teach_invoke() -> None:
    """`invoke TASK --help` calls every value STRING, and offers no way to name one."""
    ParserContext.help_for = _help_for  # type: ignore[method-assign,assignment]
