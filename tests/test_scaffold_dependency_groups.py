"""`rigrun init` takes a project's test requirements from its dependency groups."""

import pytest


def init(project, groups):
    project.write("pyproject.toml", f"[dependency-groups]\n{groups}")
    result = project.run("rigrun", "init")
    assert result.code == 0, result
    return result.output


def test_included_groups_are_followed_however_their_names_are_spelled(project):
    init(project, "test = ['numpy>=2', {include-group = 'Base_Deps'}]\nbase-deps = ['scipy']")
    assert 'requires = ["numpy>=2", "scipy"]' in project.read("rigrun.toml")


@pytest.mark.parametrize(
    ("group", "says"),
    [
        ("[{include-group = 'test'}]", "includes itself"),
        ("[{include-group = 'gone'}]", "'gone' not found"),
        ("3", "not a sequence"),
    ],
)
def test_a_group_that_no_installer_would_take_is_left_out_with_a_note(project, group, says):
    assert says in init(project, f"test = {group}")
    assert "requires = []" in project.read("rigrun.toml")
