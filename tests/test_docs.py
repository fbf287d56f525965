"""The manual names every key and flag, and its examples load."""

import re
import sys

import pytest
from msgspec import inspect

from rigrun.config.flags import RunFlags, options
from rigrun.config.schema import Config
from support.harness import ROOT

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}
MANUAL = "\n".join(PAGES.values())
CODE = " ".join(re.findall(r"`[^`\n]+`", MANUAL))


def keys(kind):
    """Every key that a file may hold, at any depth."""
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            if not getattr(field.type, "extra", None):
                yield field.encode_name
                yield from keys(field.type)
    for name in ("type", "item_type", "value_type"):
        if inner := getattr(kind, name, None):
            yield from keys(inner)
    for option in getattr(kind, "types", ()):
        yield from keys(option)


def blocks(language):
    return [
        pytest.param(block, id=f"{page}-{number}")
        for page, text in sorted(PAGES.items())
        for number, block in enumerate(re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL))
    ]


def test_every_key_is_described():
    found = set(keys(inspect.type_info(Config)))
    assert {"min_tests", "binaries", "image"} <= found
    assert {key for key in found if not re.search(rf"[`.\s]{key}\b", CODE)} == set()


def test_the_reference_lists_no_key_that_does_not_exist():
    tables = PAGES["configuration.md"].partition("## Other flags")[0]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`[^|]*)\|", tables, re.MULTILINE)))
    assert len(listed) > 30
    assert set(listed) <= set(keys(inspect.type_info(Config)))


def test_every_run_flag_is_described_and_every_starred_key_is_a_flag():
    starred = set(re.findall(r"`(\w+)`\*", PAGES["configuration.md"]))
    assert starred <= {option.name for option in options(RunFlags)}
    assert [o.flag for o in options(RunFlags) if o.name not in starred and o.flag not in CODE] == []


@pytest.mark.parametrize("block", blocks("toml"))
def test_toml_examples_load(project, block):
    if "[[known]]" in block:
        project.write("known.toml", block)
        project.write("r.xml", '<testsuite><testcase name="a"/></testsuite>')
        result = project.run("rigrun", "report.gate", "r.xml", "--known", "known.toml")
    else:
        # An example may use the suites that the first one in the reference defines.
        absent = (
            name for name in ("kernels", "collectives") if not re.search(rf"{name}(\]| =)", block)
        )
        project.write(
            "rigrun.toml", block + "".join(f"[suites.{n}]\npytest = []\n" for n in absent)
        )
        result = project.run("rigrun", "ci.list")
    assert result.code == 0, result


@pytest.mark.parametrize("block", blocks("python"))
def test_python_examples_run(project, block):
    project.write("example.py", block)
    assert project.run(sys.executable, "example.py").code == 0


def test_links_lead_somewhere():
    for page, text in PAGES.items():
        folder = ROOT if page == "README.md" else ROOT / "docs"
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
            assert (folder / target).exists(), f"{page} links to {target}"


def test_the_noxfile_asks_for_the_packages_own_dependencies():
    import nox

    project, script = (nox.project.load_toml(ROOT / n) for n in ("pyproject.toml", "noxfile.py"))
    assert script["dependencies"] == project["project"]["dependencies"]
