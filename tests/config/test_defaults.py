"""`[defaults]`, variables that are unset, and inputs that are several arguments."""

import json

import pytest

from rigrun.config.load import load

SHOW = "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ)], open('seen', 'w'))"


def command(*args):
    return json.dumps(["python", "-c", SHOW, *args])


def test_defaults_lie_beneath_the_projects_own_suites_only(project):
    project.write(
        "rigrun.toml",
        """
        [defaults]
        pytest = ["tests"]
        timeout = "7m"
        ranks = 2
        expect = "done"
        known = "known.toml"
        env = { A = "1", B = "2" }
        matrix = { dtype = ["fp16"] }

        [suites.plain]

        [suites.own]
        timeout = 5
        env = { B = "3" }
        matrix = { size = [1] }

        [suites.native]
        ctest = { dir = "build" }
        matrix = {}
        """,
    )
    suites = load(project.path).suites
    plain, own, native = suites["plain"], suites["own"], suites["native"]
    assert (plain.pytest, plain.timeout, plain.ranks, plain.expect) == (("tests",), 420, 2, None)
    assert native.known == str(project.path / "known.toml")
    assert (own.timeout, own.env) == (5, {"A": "1", "B": "3"})
    assert list(own.matrix.axes) == ["dtype", "size"]
    assert (native.runner, native.ranks, native.matrix.axes) == ("ctest", None, {})
    assert (suites["attention"].timeout != 420, suites["attention"].matrix.axes) == (True, {})


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("[defaults]\ntimout = 1", "defaults: unknown key 'timout'; did you mean 'timeout'?"),
        ("[defaults]\ntimeout = 'soon'", "defaults.timeout: 'soon' is not a duration"),
        ("[defaults]\nname = 'a'", "defaults: unknown key 'name'"),
        ("defaults = 3", "defaults: expected a table"),
        ("[defaults]\nenv.A = true", 'false unsets a variable; to set it, write "true" or 1'),
    ],
)
def test_a_wrong_default_is_named(project, text, says):
    project.write("rigrun.toml", f"{text}\n[suites.a]\npytest = []")
    result = project.run("rigrun", "run", "a")
    assert (result.code, says in result.output) == (2, True), result


def test_false_unsets_a_variable_wherever_it_came_from(project):
    project.write(
        "rigrun.toml",
        f"""
        [defaults]
        env = {{ DEFAULT = "1" }}

        [suites.show]
        command = {command()}
        env = {{ DEFAULT = false, INHERITED = false, PYTHONHASHSEED = false, EMPTY = "" }}

        [pipelines.job]
        scopes.main = {{ suites = ["show"], env = {{ OF_SCOPE = false }} }}
        env = {{ HF_HOME = false, OF_PIPELINE = false }}
        setup = [{{ run = 'test -z "${{OF_STEP+x}}${{OF_PIPELINE+x}}"', env.OF_STEP = false }}]
        """,
    )
    names = ("INHERITED", "OF_SCOPE", "OF_PIPELINE", "OF_STEP")
    result = project.rigrun("ci.job", env=dict.fromkeys(names, "set"))
    assert result.code == 0, result
    env = json.loads(project.read("seen"))[1]
    assert {*names, "DEFAULT", "PYTHONHASHSEED", "HF_HOME"} & {*env} == {"OF_STEP"}
    assert env["EMPTY"] == ""


@pytest.mark.parametrize(
    ("given", "words"),
    [("-k 'a or b' {out} $(id)", ["-k", "a or b", "{out}", "$(id)"]), ("", [])],
)
def test_a_split_input_is_any_number_of_arguments_and_stays_text(project, given, words):
    project.write(
        "rigrun.toml",
        f"""
        [suites.show]
        command = {command("first", "{extra}", "all={extra}")}

        [pipelines.job]
        suites = ["show"]
        inputs.extra.split = true
        """,
    )
    assert project.rigrun("ci.job", f"--extra={given}").code == 0
    assert json.loads(project.read("seen"))[0] == ["first", *words, f"all={given}"]
    result = project.rigrun("ci.job", "--extra", "it's")
    assert (result.code, "--extra: no closing quotation" in result.output) == (2, True), result
