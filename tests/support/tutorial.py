"""Follow a page of the manual as its reader would, and compare what it shows with what is printed.

A block whose first line is a comment with a file's name is written to that file. A `console` block
is a command after `$ `, and then its output, in which a line of `...` stands for any lines.
"""

import difflib
import re
import shlex
import sys

BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
GAP = "..."
HOME = "/home/you/demo"

_FILE = re.compile(r"# (\S+\.\w+)\n")
_VARYING = {
    r"/\S*/(?:python|py3\S*)(?=\W|$)": "PYTHON",
    r"\b\d+(?:\.\d+)?s\b|\b\d+m\d+s\b": "TIME",
    r"(?<![\d.])\d+\.\d+\.\d+\w*|(?<![\d.])3\.1\d\b": "VERSION",
    r"0x[0-9a-f]+|worker-[\d-]+|(?<=PYTHONHASHSEED=)\d+|^\[\d+/": "NUMBER",
    r"={3,}": "===",  # pytest pads a line to a fixed width.
    r"cpu \((?!chosen).*\)": "cpu (MODEL)",
}


def follow(page, project):
    """The page, with the present output wherever it shows something else."""

    def perform(block):
        language, body = block.groups()
        if named := _FILE.match(body):
            project.write(named[1], body[named.end() :])
        if language != "console":
            return block[0]
        command, *shown = body.splitlines()
        printed = _run(command.removeprefix("$ "), project)
        lines = shown if agrees(shown, printed) else refreshed(shown, printed)
        return "\n".join(["```console", command, *lines, "```"])

    return BLOCK.sub(perform, page)


def agrees(shown, printed):
    pattern = "".join(
        "(?:.*\n)*?" if line == GAP else f"{re.escape(line)}\n" for line in _steady(shown)
    )
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in _steady(printed))))


def refreshed(shown, printed):
    """What was printed, with a gap where the page had one."""
    lines = []
    matcher = difflib.SequenceMatcher(a=_steady(shown), b=_steady(printed), autojunk=False)
    for _, start, end, first, last in matcher.get_opcodes():
        lines += [GAP] if GAP in shown[start:end] else printed[first:last]
    return lines


def _run(command, project):
    """The lines that it prints, with the reader's folders in place of this machine's."""
    output = project.run(*shlex.split(command)).output
    folders = {
        project.path: HOME,
        project.env["RIGRUN_CACHE_DIR"]: "/home/you/.cache/rigrun",
        sys.prefix: f"{HOME}/.venv",
    }
    for real, shown in folders.items():
        output = output.replace(str(real), shown)
    return [line.rstrip() for line in output.splitlines()]


def _steady(lines):
    """Without what differs from one run or machine to the next, such as the order of results."""
    for pattern, word in _VARYING.items():
        lines = [re.sub(pattern, word, line) for line in lines]
    results = iter(sorted(line for line in lines if line.startswith("NUMBER")))
    return [next(results) if line.startswith("NUMBER") else line for line in lines]
