"""The manual is true: its tutorial runs, its examples load, and it names every key and flag."""

import os
import re
import sys
from functools import cache

import pytest
from msgspec import inspect

from rigrun.config import devices
from rigrun.config.decode import read_toml
from rigrun.config.flags import RunFlags, options
from rigrun.config.load import load
from rigrun.config.schema import Config
from rigrun.gate import known
from support import tutorial
from support.harness import ROOT

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
}
MANUAL = "\n".join(PAGES.values())
CODE = " ".join(re.findall(r"`[^`\n]+`", MANUAL))
TUTORIAL = "docs/first-steps.md"


def fields(kind, path=()):
    """Every key that a file may hold, with its type. In its path, * is a name of the user's."""
    if isinstance(kind, inspect.StructType):
        for field in kind.fields:
            if "internal" not in (getattr(field.type, "extra", None) or {}):
                yield (*path, field.encode_name), field.type
                yield from fields(field.type, (*path, field.encode_name))
    for inner in inner_types(kind):
        yield from fields(inner, (*path, "*") if isinstance(kind, inspect.DictType) else path)


def inner_types(kind):
    single = (getattr(kind, name, None) for name in ("type", "item_type", "value_type"))
    return [*filter(None, single), *getattr(kind, "types", ())]


def is_table(kind):
    return isinstance(kind, inspect.StructType) or any(map(is_table, inner_types(kind)))


def has_table(value, path):
    if isinstance(value, list):
        return any(has_table(item, path) for item in value)
    if not (path and isinstance(value, dict)):
        return isinstance(value, dict)
    return any(has_table(item, path[1:]) for key, item in value.items() if path[0] in ("*", key))


FIELDS = dict(fields(inspect.type_info(Config)))
KEYS = {path[-1] for path in FIELDS}


@cache
def blocks(language):
    return {
        f"{page}-{number}": body
        for page, text in PAGES.items()
        for number, (its_language, body) in enumerate(tutorial.BLOCK.findall(text))
        if its_language == language
    }


def anchors(text):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", tutorial.BLOCK.sub("", text), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_tutorial_shows_what_its_commands_print(project):
    """To refresh it, run this test with RIGRUN_TESTS_REFRESH=1, and read the page's diff."""
    project.env |= {"CUDA_VISIBLE_DEVICES": "", "COLUMNS": "80"}
    page = tutorial.follow(PAGES[TUTORIAL], project)
    if os.environ.get("RIGRUN_TESTS_REFRESH"):
        (ROOT / TUTORIAL).write_text(page)
    assert page == (ROOT / TUTORIAL).read_text(), "RIGRUN_TESTS_REFRESH=1 rewrites the output"
    assert "\nPASSED ci.check" in page
    for folder in (str(ROOT), sys.base_prefix):
        assert folder not in page, "put `...` in place of the lines with this machine's paths"


def test_only_times_and_the_like_may_differ_from_the_tutorial():
    shown = ["unit-3.11-cpu", "...", "PASSED: 3 passed in 0.4s"]
    assert tutorial.agrees(shown, ["unit-3.13-cpu", "a", "b", "PASSED: 3 passed in 12s"])
    changed = ["unit-3.11-cpu", "a", "PASSED: 3 passed in 0.4s", "more"]
    assert not tutorial.agrees(shown, changed)
    assert not tutorial.agrees(shown, ["unit-3.11-cpu", "PASSED: 2 passed in 0.4s"])
    assert tutorial.refreshed(shown, changed) == [*shown, "more"]


def test_troubleshooting_quotes_messages_that_exist():
    source = "".join(path.read_text() for path in ROOT.glob("src/rigrun/**/*.py"))
    source = re.sub(r'"\n\s*f?"', "", source)  # A message may go on in the next line.
    quoted = re.findall(r"^\| `([^`]+)`", PAGES["docs/troubleshooting.md"], re.MULTILINE)
    assert len(quoted) > 30
    fixed = (part.strip() for message in quoted for part in re.split(r"\b[A-Z]+\b", message))
    assert [part for part in fixed if part not in source] == []


def test_every_key_is_described():
    assert {"min_tests", "binaries", "image"} <= KEYS
    assert {key for key in KEYS if not re.search(rf"[`.\s]{key}\b", CODE)} == set()


def test_the_reference_lists_no_key_that_does_not_exist():
    tables = PAGES["docs/configuration.md"].partition("## Other flags")[0]
    listed = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`[^|]*)\|", tables, re.MULTILINE)))
    assert len(listed) > 30
    assert set(listed) <= KEYS


def test_every_run_flag_is_described_and_every_starred_key_is_a_flag():
    starred = set(re.findall(r"`(\w+)`\*", PAGES["docs/configuration.md"]))
    assert starred <= {option.name for option in options(RunFlags)}
    assert [o.flag for o in options(RunFlags) if o.name not in starred and o.flag not in CODE] == []


@pytest.mark.parametrize("name", blocks("toml"))
def test_toml_examples_load(tmp_path, monkeypatch, name):
    block, file = blocks("toml")[name], tmp_path / "example.toml"
    if "[[known]]" in block:
        file.write_text(block)
        assert known.load(str(file))
        return
    # An example may use the suites that the README defines.
    absent = (n for n in ("kernels", "collectives") if not re.search(rf"{n}(\]| =)", block))
    file.write_text(block + "".join(f"[suites.{n}]\npytest = []\n" for n in absent))
    monkeypatch.setenv("RIGRUN_CONFIG", str(file))
    monkeypatch.setattr(devices, "_described", {})  # Loading teaches the process new vendors.
    assert load(tmp_path).mistakes == {}


def test_every_table_has_an_example(tmp_path):
    examples = []
    for block in blocks("toml").values():
        (tmp_path / "example.toml").write_text(block)
        examples.append(read_toml(tmp_path / "example.toml"))
    tables = [
        path for path, kind in FIELDS.items() if is_table(kind) and "defaults" not in path[:-1]
    ]
    assert ("pipelines", "*", "scopes", "*", "when") in tables
    tables += [("suites", "*", "matrix"), ("known",)]
    assert [".".join(path) for path in tables if not has_table(examples, path)] == []


def test_python_examples_that_use_rigrun_run(project):
    examples = [block for block in blocks("python").values() if "import rigrun" in block]
    assert len(examples) >= 2
    project.write("example.py", "\n".join(examples))
    assert project.run(sys.executable, "example.py").code == 0


def test_links_lead_to_a_file_and_a_heading():
    wrong = []
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (ROOT / page).parent / name if name else ROOT / page
            if not target.exists() or (anchor and anchor not in anchors(target.read_text())):
                wrong.append(f"{page}: {name}#{anchor}")
    assert wrong == []


def test_the_readme_leads_to_every_page():
    assert [page for page in PAGES if f"]({page})" not in PAGES["README.md"]] == ["README.md"]


def test_the_noxfile_asks_for_the_packages_own_dependencies():
    import nox

    project, script = (nox.project.load_toml(ROOT / n) for n in ("pyproject.toml", "noxfile.py"))
    assert script["dependencies"] == project["project"]["dependencies"]
