"""Tell which failures are alike, so that hundreds of copies of one can be treated as one."""

import re
from collections.abc import Iterable
from pathlib import PurePath

from rigrun.base import text
from rigrun.base.wildcards import Wildcards
from rigrun.model import origin
from rigrun.model.case import Case

# Messages can be megabytes long. These limits also bound the cost of the patterns below.
_SEARCHED, _SAID, _WORDS = 8000, 1000, 100
_MOST_LINES = 4

# What rigrun or pytest put before the test's own words. The last leads up to "fixture not found".
_PREFIX = re.compile(
    r"(?P<own>(?:rank \d+: |in \w+: |collection failure: )*)(?:failed on \w+ with \")?"
    r"(?:file .*, line \d+\n(?s:.*?)\nE +)?"
)
_ONLY_ANNOUNCES = re.compile(r"(?::|file .*, line \d+|^\S+:\d+(?:: Failure)?)$")
_TRACEBACK = re.compile(r"^Traceback \(most recent call last\):\n(?:[ \t].*\n)*", re.MULTILINE)
_LOCATION = re.compile(r"\S+:\d+(?:: Failure)?")
_EXCEPTION = re.compile(r"[A-Za-z_][\w.]*(?::(?= |$)|(?<!\d)$)")

_TIMEOUT = "timeout:"
_BARE_ASSERTION = "AssertionError: assert "
_COMPARISON = re.compile(
    r"AssertionError(?::?$|: assert |: (?:Tensor-likes|Scalars|Arrays) are not |: Not equal to )"
    r"|AssertionError: (?:\S+ (?:[!=]= |is not (?:true|false|None)|not (?:less|greater|found in) )"
    r"|\w+ differ: |\w+ not raised)|Failed: DID NOT RAISE"  # unittest's, and pytest.raises
)
_ASSERTIONS = ("AssertionError", "Failed")
_WORD, _NOT_A_WORD = re.compile(r"\w+"), re.compile(r"\W")
_WORDLESS = re.compile(r"(?:ctest: )?failed|errored|exited with status \d+", re.IGNORECASE)

# What differs between two runs of one failure.
_PATH = r"(?<![\w.~/-])[\w.~-]*/[^\s'\":,)]+"
_RANDOM = re.compile(
    rf"(?=[\w.~/-]{{0,200}}?\b(?:te?mp|pytest-of))(?:{_PATH})|\btmp\w{{8}}\b"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b[a-f]{6,}\b"
    r"|-?\b(?:nan|inf|true|false|none)\b|(?<=\d) (?:[KMGT]i?B|bytes?)\b"
    r"|(?<=Which is: ).*|(?<=Actual: ).*",  # gtest's values
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(?<![^\W_])[-+]?(?P<stem>[^\W\d_]*)(?P<rest>\d[^\W_]*)")
_DTYPE = re.compile(r"(?:b?float|u?int|complex|fp|bf)(?:4|8|16|32|64|128)")
_STARS = re.compile(r"\*(?:[\s,.:;+/%*-]*\*)?[,.]*")

# What may differ between two runs of one test, but tells the causes of two tests' failures apart.
_QUOTED = re.compile(r"(?<!\w)b?(?:'[^']*'|\"[^\"]*\")(?!\w)")
_BRACKETED = re.compile(r"[\[{](?![A-Za-z() ]+\])[^\[\]{}]*(?:[\]}]|$)")
# In these messages, what is quoted is the cause.
_QUOTES_THE_CAUSE = re.compile(
    r"(?:Attribute|Import|ModuleNotFound|Name|Type)Error|fixture |.*C\+\+ exception with"
)


def headline(case: Case) -> str:
    """The start of the message as one line, without rigrun's prefixes and without secrets.

    That is its first line, and the next ones if the first only announces them.
    """
    message = text.shown(text.head(case.message, _SEARCHED)).strip() or case.outcome
    prefix = _PREFIX.match(message)
    assert prefix is not None
    message = message[prefix.end() :].removesuffix('"' if prefix[0].endswith('"') else "")
    words: list[str] = []
    lines = [line for line in map(str.strip, _TRACEBACK.sub("", message).split("\n")) if line]
    for line in lines[:_MOST_LINES]:
        words += line.split()
        if not (line.endswith(":") or _LOCATION.fullmatch(line)):
            break
    if case.fault == "timeout":
        words.insert(0, _TIMEOUT)
    elif words[:1] == ["assert"]:  # pytest names the exception only for some expressions.
        words.insert(0, "AssertionError:")
    return " ".join(words)[:_SAID] or case.outcome


def first_line(case: Case) -> str:
    """The message's, unless that only gives a place or announces the lines after it."""
    first = text.first_line(case.message)
    if case.fault or not _ONLY_ANNOUNCES.search(first.rstrip()):
        return first
    prefix = _PREFIX.match(first)
    assert prefix is not None
    return prefix["own"] + headline(case)


def wording(case: Case) -> str:
    """A pattern for the `headline`, with a `*` for each part that may differ in the next run."""
    said = headline(case)
    if said.startswith(_BARE_ASSERTION):
        return f"{_BARE_ASSERTION}*"
    if case.fault == "timeout":  # Its message says where each rank happened to be.
        return f"{_TIMEOUT} *"
    name, words = _parts(said)
    # A KeyError quotes its whole message.
    if not (_QUOTES_THE_CAUSE.match(said) or _QUOTED.fullmatch(words.strip())):
        words = _QUOTED.sub("*", words)
    while (outer := _BRACKETED.sub("*", words)) != words:
        words = outer
    return name + _blurred(re.sub(_PATH, "*", words))


def fits(case: Case, pattern: str) -> bool:
    """Whether the `headline` matches the pattern, in which `*` is any text."""
    wildcards: Wildcards[bool] = Wildcards()
    wildcards.add(re.split(r"\*+", " ".join(pattern.split())), True)
    return bool(wildcards.matching(headline(case)))


def exception(case: Case) -> str:
    """The name of the exception that failed the test, or "" if its message names none."""
    return _parts(headline(case))[0].removesuffix(":")


def place(case: Case) -> str:
    """Where a failure lies whose words would fit any cause, such as a plain `assert`; else ""."""
    return _place(case, headline(case))


def _place(case: Case, said: str) -> str:
    if case.line and _COMPARISON.match(said):
        return f"an assertion at {case.file}:{case.line}"
    if _WORDLESS.fullmatch(said):
        return f"a failure of {case.id.partition('[')[0]}"
    return ""


def statements(case: Case) -> tuple[str, ...]:
    """The source in the outermost and the innermost frame, for a message that may hide a failure.

    A test's assertions often fail in the same words. An error in teardown replaces the message of
    a failure before it, whose traceback comes first. Line numbers would not do, as they move.
    """
    if not (exception(case) in _ASSERTIONS or case.in_teardown):
        return ()
    first_traceback = text.shown(case.detail).partition("\nE ")[0]
    found = [line.strip() for line in origin.sources(_unwrapped(first_traceback))]
    return tuple(dict.fromkeys(found[:1] + found[-1:]))


def has_statement(source: str, statement: str) -> bool:
    """`--tb=short` shows only a call's first line, which then stands for any arguments."""
    return any(
        (line.endswith("(") and statement.startswith(line))
        or (line.startswith(statement) and (line == statement or statement.endswith("(")))
        for line in map(str.strip, _unwrapped(source).splitlines())
    )


def _unwrapped(source: str) -> str:
    """A line that only opens a call is joined to the next, which has its arguments."""
    return re.sub(r"\(\n[ \t]+", "(", source)


def signature(case: Case) -> str:
    """Equal for failures that probably share a cause."""
    said = headline(origin.unwrapped(case))
    name, words = _parts(said)
    return _place(case, said) or name + _blurred(words)


def nameless_signature(case: Case) -> str:
    """Also equal for messages that differ in the names or the parameters of their own tests."""
    said = headline(origin.unwrapped(case))
    name, words = _parts(said)
    for whole in (case.id, case.key, case.name):
        if _NOT_A_WORD.search(whole):
            words = words.replace(whole, "*")
    function, _, parameters = case.name.partition("[")
    own = {word for word in (function, *_WORD.findall(parameters)) if len(word) > 1}
    words = _WORD.sub(lambda word: "*" if word[0] in own else word[0], words)
    # A message that is only a parameter, as a KeyError's may be, has nothing left to be alike in.
    if _place(case, said) or not any(map(str.isalpha, words)):
        return signature(case)
    return name + _blurred(words)


def fixture_trace(case: Case) -> tuple[str, ...]:
    """For an error in a set-up or a teardown, the exception and its frames. Otherwise empty."""
    if case.outcome != "errored" or case.fault or case.uncollected:
        return ()
    frames = origin.frames(case.detail)
    return (exception(case), *frames) if frames else ()


def grouped(cases: Iterable[Case]) -> dict[str, list[Case]]:
    """The cases by their signature, in the order in which each first occurs."""
    groups: dict[str, list[Case]] = {}
    for case in cases:
        groups.setdefault(signature(case), []).append(case)
    return groups


def are_alike(one: Case, other: Case) -> bool:
    """Whether two attempts at one test failed in the same way."""
    if not (one.bad and other.bad) or one.fault != other.fault:
        return False
    # pytest gives a file's whole path if an earlier test has changed the working directory.
    where, other_where = ((PurePath(c.file).name, c.line, exception(c)) for c in (one, other))
    return bool(one.line and where == other_where) or signature(one) == signature(other)


def _parts(said: str) -> tuple[str, str]:
    """The exception's name with its colon, if there is one, and the rest."""
    named = _EXCEPTION.match(said)
    end = named.end() if named else 0
    words = said[end:]
    if len(said) == _SAID:  # It was cut, perhaps within a word.
        words = words.rpartition(" ")[0] + "*"
    return said[:end], words


def _blurred(words: str) -> str:
    """Only the start counts. Later sentences come and go, as they do when a GPU is full."""
    words = _STARS.sub("*", _NUMBERED.sub(_without_number, _RANDOM.sub("*", words)))
    if len(words) > _WORDS:
        words = _STARS.sub("*", (words[:_WORDS].rpartition(" ")[0] or words[:_WORDS]) + "*")
    return words


def _without_number(word: re.Match[str]) -> str:
    """`worker3` keeps its stem, and `float16` is a name. `0x7f` and `a1b2` are only values."""
    if _DTYPE.fullmatch(word[0]):
        return word[0]
    stem = word["stem"]
    has_stem = word["rest"].isdigit() and len(stem) > 2 and stem.lower().strip("abcdef")
    return f"{stem}*" if has_stem and word[0].startswith(stem) else "*"
