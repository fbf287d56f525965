"""Find the flags and variables that speak of a whole gtest run, which rigrun splits in batches."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rigrun.base import files
from rigrun.base.errors import UsageError

_FLAG = re.compile(r"--gtest_(\w+)(?:=(.*))?", re.DOTALL)
# rigrun asks for a report of its own, and reads what gtest prints.
_REPLACED = ("output", "color", "brief", "print_time")


@dataclass(frozen=True)
class Options:
    """What a suite's arguments and variables ask of gtest."""

    args: list[str]
    """For every process."""
    filtered: bool
    also_disabled: bool
    repeat: int
    shuffle: bool
    fail_fast: bool
    shard: tuple[int, int] | None
    """The index, from 0, and the count."""
    output: str
    """The XML file, or with a slash at its end the folder, that is asked for."""


def parse(args: Sequence[str], env: Mapping[str, str], cwd: Path) -> Options:
    kept, flags = [], {}
    for arg in _with_flag_files(args, cwd):
        flag = _FLAG.fullmatch(arg)
        if flag:
            flags[flag[1]] = "1" if flag[2] is None else flag[2]
        if not (flag and flag[1] in _REPLACED):
            kept.append(arg)

    def value(name: str, default: str = "") -> str:
        return flags.get(name, env.get(f"GTEST_{name.upper()}", default))

    def switch(name: str, default: str = "0") -> bool:
        if name in flags:
            return not flags[name].startswith(("0", "f", "F"))
        return value(name, default) != "0"

    if "list_tests" in flags and switch("list_tests"):
        raise UsageError("--gtest_list_tests runs no test; ask the binary itself")
    if not re.fullmatch(r"0*[1-9]\d*", repeat := value("repeat", "1")):
        raise UsageError(f"--gtest_repeat or GTEST_REPEAT is {repeat!r}; give a count of 1 or more")
    bazel_output = env.get("XML_OUTPUT_FILE") and f"xml:{env['XML_OUTPUT_FILE']}"
    return Options(
        args=kept,
        filtered=bool(kept or value("filter") or env.get("TESTBRIDGE_TEST_ONLY")),
        also_disabled=switch("also_run_disabled_tests"),
        repeat=int(repeat),
        shuffle=switch("shuffle"),
        fail_fast=switch("fail_fast", env.get("TESTBRIDGE_TEST_RUNNER_FAIL_FAST", "0")),
        shard=_shard(env.get("GTEST_SHARD_INDEX"), env.get("GTEST_TOTAL_SHARDS")),
        output=_output(value("output", bazel_output or "")),
    )


def _with_flag_files(args: Sequence[str], cwd: Path) -> Iterator[str]:
    for arg in args:
        if arg.startswith("--gtest_flagfile="):
            yield from filter(None, files.read_text(cwd / arg.partition("=")[2]).splitlines())
        else:
            yield arg


def _shard(index: str | None, total: str | None) -> tuple[int, int] | None:
    if index in (None, "-1") and total in (None, "-1"):
        return None
    if index and total and index.isdecimal() and total.isdecimal() and int(index) < int(total):
        return int(index), int(total)
    raise UsageError(
        f"GTEST_SHARD_INDEX is {index or 'unset'} and GTEST_TOTAL_SHARDS is {total or 'unset'};"
        " set both, with the index from 0 and below the total, or neither"
    )


def _output(asked: str) -> str:
    kind, _, path = asked.partition(":")
    if asked and kind != "xml":
        raise UsageError(
            f"--gtest_output or GTEST_OUTPUT is {asked!r}, but rigrun can join only gtest's XML"
            " reports; ask for xml:PATH, or run the binary as a `command` suite"
        )
    return asked and (path or "test_detail.xml")
