"""Images with every kind of ENTRYPOINT, under real podman."""

import shutil

import pytest

from support import standins
from support.kit import configure, job, seen, task

# As NGC's: a banner, a change to the image, exported variables, and then its arguments.
VENDORS = """
    #!/bin/bash
    echo "== Forward compatibility is on, for $VENDOR_MODE"
    echo once >>entered
    export LD_LIBRARY_PATH=/compat:$LD_LIBRARY_PATH COMPAT=$'two\\nlines' CHOSEN=image
    export CUDA_VISIBLE_DEVICES=0,1 HIP_VISIBLE_DEVICES=3 VENDOR_TOKEN=a-token-of-the-image
    echo $VENDOR_TOKEN
    unset container
    exec "$@"
"""


def with_script(project, engine, script, *lines, keys='suites = ["env"]'):
    image = engine.image(str(project.write("entry", script, executable=True)))
    configure(project, keys + engine.table(*lines, image=image))


def test_steps_and_tests_get_the_entrypoints_environment_below_the_pipelines_own(project, docker):
    standins.nvidia(project, 2)
    keys = """
        suites = ["env"]
        devices = 1
        env = { CHOSEN = "pipeline", LD_LIBRARY_PATH = "/mine", VENDOR_MODE = "fast" }
        setup = [{ run = "echo $LD_LIBRARY_PATH >in-step" }]
    """
    with_script(project, docker, VENDORS, keys=keys)
    result = job(project, env={"PYTHONHASHSEED": "77"})
    assert (result.code, project.lines("entered"), docker.names()) == (0, ["once"], []), result
    (env,) = seen(project)
    assert (env["COMPAT"], env["CHOSEN"], env["PYTHONHASHSEED"]) == ("two\nlines", "pipeline", "77")
    assert env["LD_LIBRARY_PATH"] == project.read("in-step").strip() == "/compat:/mine"
    assert env["CUDA_VISIBLE_DEVICES"] == standins.uuid(0)
    assert {"container", "HIP_VISIBLE_DEVICES"}.isdisjoint(env)
    assert "Forward compatibility is on, for fast" in result.output
    assert "a-token-of-the-image" not in result.output
    assert not list(project.path.glob(".rigrun-scratch-*"))


def test_each_exec_gets_the_environment_of_a_slow_entrypoint_that_changes_user(project, podman):
    script = """
        #!/bin/bash
        sleep 1.5
        mkdir /own && ln -s /usr/bin/python3 /own/own-python
        export PATH=/own:$PATH COMPAT=on GONE=back
        setpriv --reuid=1234 "$@"
    """
    keys = 'suites = ["good"]\nenv.GONE = false'
    with_script(project, podman, script, 'python = "own-python"', keys=keys)
    started = task(project, "start", "--pipeline=job", "--name=box")
    assert (started.code, started.output) == (0, "box\n"), started
    inside = task(project, "exec", "--name=box", "--", "sh", "-c", "echo $COMPAT $GONE; id -u")
    assert inside.output.split() == ["on", "0"], inside
    assert (task(project, "stop", "--name=box").output, podman.names()) == ("removed box\n", [])


@pytest.mark.parametrize(
    ("words", "shell_form", "why"),
    [
        (["sleep", "600"], True, "takes no command"),
        (["python3", "-m", "json.tool"], False, "exited with status 2 without running"),
        (["/bin/bash", "-c"], False, "exited with status 0 without running"),
        (["/absent"], False, "could not be started"),
        (
            ["python3", "-c", "import time; time.sleep(600)"],
            False,
            "did not run its command within",
        ),
    ],
    ids=["shell form", "application", "shell", "missing", "server"],
)
def test_an_entrypoint_that_runs_no_command_is_left_out_with_a_note(
    project, podman, words, shell_form, why
):
    image = podman.image(*words, shell_form=shell_form)
    configure(project, 'suites = ["good"]' + podman.table(image=image))
    result = job(project, env={"RIGRUN_ENGINE_TIMEOUT": "6" if "within" in why else "60"})
    assert (result.code, result.outcomes, podman.names()) == (0, {"good": "passed"}, []), result
    (note,) = (note for note in result.summary["notes"] if "without its ENTRYPOINT" in note)
    assert (why in note, "container.entrypoint" in note) == (True, True), note


def test_an_engine_that_fails_to_answer_once_does_not_fail_the_start(project, podman):
    # Every other `inspect` fails, so that the first of each attempt does.
    flaky = f"""
        #!/bin/sh
        if [ "$2" = inspect ] && ! rm {project.bin}/failed 2>/dev/null; then
            touch {project.bin}/failed; echo "Error: database is locked" >&2; exit 125
        fi
        exec {shutil.which("podman")} "$@"
    """
    project.write(project.bin / "podman", flaky, executable=True)
    configure(project, 'suites = ["good"]' + podman.table(image=podman.image("false")))
    result = job(project)
    assert (result.code, podman.names()) == (0, []), result
    assert "`false`, which exited with status 1" in result.output


def test_a_set_up_script_that_fails_is_a_fault_unless_it_is_turned_off(project, podman):
    script = "#!/bin/sh\necho tried >>entered; echo the driver is too old >&2; exit 5"
    with_script(project, podman, script)
    result = job(project)
    assert (result.code, seen(project), podman.names()) == (3, [], []), result
    for words in ("exited with status 5", "the driver is too old", "entrypoint = false"):
        assert words in result.output
    problem = result.summary["problems"][0]
    assert (problem["output"], problem["logs"]) == ("the driver is too old", ["logs/container.log"])
    assert project.read("out/logs/container.log") == "the driver is too old\n"
    with_script(project, podman, script, "entrypoint = false")
    result = job(project)
    assert (result.code, project.lines("entered")) == (0, ["tried"]), result
    assert "ENTRYPOINT" not in result.output


def test_an_entrypoint_that_is_insisted_on_must_run_its_command(project, podman):
    table = podman.table("entrypoint = true", image=podman.image("true"))
    configure(project, 'suites = ["good"]' + table)
    result = task(project, "start", "--pipeline=job")
    assert (result.code, podman.names()) == (3, []), result
    assert "has the ENTRYPOINT `true`, which exited with status 0" in result.output


def test_a_debugged_suite_gets_the_entrypoints_environment_too(project, podman):
    with_script(project, podman, VENDORS)
    result = project.run("rigrun", "debug", "env", "--pipeline=job")
    assert (result.code, [env["COMPAT"] for env in seen(project)]) == (0, ["two\nlines"]), result


def test_an_image_without_its_python_is_not_blamed_on_the_entrypoint(project, podman):
    with_script(project, podman, '#!/bin/sh\nexec "$@"', 'python = "python9"')
    result = task(project, "start", "--pipeline=job")
    assert (result.code, podman.names()) == (3, []), result
    assert ("python9 in" in result.output, "ENTRYPOINT" in result.output) == (True, False), result
