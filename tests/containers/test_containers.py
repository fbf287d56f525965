"""Real podman containers, also through the real docker client. The devices are stand-ins."""

import json
import os
import shutil
import signal

import psutil
import pytest

from support import standins
from support.harness import wait_for
from support.kit import configure, job, seen, start, task

SECRET = "s3cr3t-value-of-the-job"


def test_a_pipeline_runs_in_its_container_and_uploads_and_no_secret_shows(project, engine, bucket):
    project.write("lib/only_here.py")
    project.write("vars.sh", "export PYTHONPATH=$PWD/lib")
    project.write(
        "test_inside.py",
        """
        import os, shutil, time, only_here
        def test_inside():
            assert os.path.exists("/in-image") and "NOT_PASSED" not in os.environ
            assert shutil.disk_usage("/dev/shm").total > 1 << 30
        def test_leaks():
            open("started", "w").close()
            while not os.path.exists("looked"): time.sleep(0.05)
            print(os.environ["LOGIN"])
            assert not os.environ["LOGIN"]
        """,
    )
    prefix = project.env["RIGRUN_ENGINE"]
    keys = f"""
        suites = ["inside"]
        failure_code = 8
        upload = "s3://logs/{prefix}"
        setup = [{{ source = "vars.sh" }}, {{ run = "cat /in-image; echo $LOGIN" }}]
        teardown = [{{ run = "cp /in-image torn-down" }}]
    """
    top = 'secrets = ["LOGIN"]\n[suites.inside]\npytest = ["test_inside.py"]'
    configure(project, keys + engine.table('pass_env = ["LOGIN"]'), top)
    env = {"LOGIN": SECRET, "NOT_PASSED": "1"}
    running = start(project, env=env)
    wait_for(lambda: (project.path / "started").exists() or running.process.poll() is not None)
    listed = [" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"])]
    project.write("looked")
    result = running.finish()

    assert result.code == 8, result
    assert result.outcomes == {"test_inside": "passed", "test_leaks": "failed"}
    assert (engine.names(), project.read("torn-down")) == ([], "yes")
    uploaded = bucket.read(prefix)
    assert json.loads(uploaded["summary.json"])["counts"] == result.counts
    assert json.loads(uploaded["logs/environment.json"])["image_id"]
    written = [path.read_bytes() for path in result.out.rglob("*") if path.is_file()]
    shown = [result.output, job(project, "--dry-run", env=env).output, *listed]
    assert not any(SECRET.encode() in data for data in [*written, *uploaded.values()])
    assert not any(SECRET in text for text in shown)


@pytest.mark.parametrize(
    ("keys", "code"),
    [
        ('suites = ["slow"]\ntimeout = 5', 1),
        ('suites = ["good"]\nteardown = [{ run = ["rm", "/usr/read-only"] }]', 3),
    ],
    ids=["timeout", "failed wipe"],
)
def test_no_container_remains_and_the_reports_exist(project, podman, keys, code):
    configure(project, keys + podman.table())
    result = job(project)
    # On a busy machine, the time may run out before any test starts.
    assert result.code == code or (code, result.code) == (1, 3), result
    assert (result.counts["total"], len(result.cases), podman.names()) == (1, 1, [])


def test_sigterm_removes_the_container_and_keeps_the_results(project, engine):
    configure(project, 'suites = ["good", "slow"]' + engine.table())
    running = start(project)
    wait_for((project.path / "started").exists)
    running.process.send_signal(signal.SIGTERM)
    result = running.finish(30)
    assert (result.code, engine.names()) == (143, []), result
    assert result.outcomes == {"good": "passed", "slow": "errored"}


def test_reap_removes_a_killed_jobs_container_and_spares_all_others(project, podman):
    configure(project, 'suites = ["slow"]' + podman.table())
    podman("create", "--name=foreign", "--network=none", "localhost/rigrun-test:1", "true")
    jobs = []
    for out in ("live", "killed"):
        spared = podman.names()
        jobs.append(start(project, out=out))
        wait_for((project.path / "started").exists)
        (project.path / "started").unlink()
    jobs[1].process.kill()
    jobs[1].finish()
    assert len(podman.names()) == 3
    assert task(project, "reap").code == 0
    assert podman.names() == spared
    assert len(list(project.bin.glob("rigrun-scratch-*"))) == 1
    jobs[0].process.terminate()
    assert (jobs[0].finish().code, podman.names()) == (143, ["foreign"])


def test_a_started_container_keeps_its_device_until_it_is_stopped(project, docker):
    standins.nvidia(project, 2)
    configure(project, 'suites = ["env"]\ndevices = 1' + docker.table())
    assert task(project, "start", "--pipeline", "job").code == 0
    assert "0 containers removed" in task(project, "reap").output
    script = 'echo "$CUDA_VISIBLE_DEVICES" "$1"; exit 7'
    inside = task(project, "exec", "--", "sh", "-c", script, "sh", "a  $(b)")
    assert (inside.code, f"{standins.uuid(0)} a  $(b)" in inside.output) == (7, True), inside

    assert job(project).code == 0
    assert [env["CUDA_VISIBLE_DEVICES"] for env in seen(project)] == [standins.uuid(1)]
    both = task(project, "start", "--pipeline=job", "--name=both", "--devices=2", "--wait=0.5")
    assert (both.code, "cuda:0 is held by" in both.output) == (3, True), both

    assert (task(project, "stop").code, docker.names()) == (0, [])
    assert "leased" not in project.run("rigrun", "devices.list").output


def test_exec_forwards_its_input_and_does_not_wait_for_the_end_of_it(project, engine):
    configure(project, 'suites = ["good"]' + engine.table())
    assert task(project, "start", "--pipeline", "job").code == 0

    def piped(source, command):
        return project.run("bash", "-c", f"rigrun container.exec -- {command} < <({source})")

    assert piped("echo 'raise SystemExit(7)'", "python -").code == 7
    assert piped("head -c 3000000 /dev/zero", "wc -c").output == "3000000\n"
    endless = piped("yes", "sh -c 'cat | head -1'")
    assert (endless.code, endless.output) == (0, "y\n"), endless
    absent = task(project, "exec", "--", "absent")
    assert (absent.code, "cannot start absent" in absent.output) == (127, True), absent
    assert task(project, "stop").code == 0


def test_start_fills_placeholders_as_the_pipeline_does(project):
    keys = 'suites = ["good"]\ncontainer.image = "localhost/x:{tag}"\nenv.PR = "{pr}"\n'
    configure(project, keys + 'inputs = { tag.default = "v1", wheel.required = true }')
    flags = ("--pipeline=job", "--engine=podman", "--dry-run")
    words = task(project, "start", *flags, env={"PR_ID": "7"}).output.split()
    assert {"localhost/x:v1", "--env=PR=7"} <= set(words)
    configure(project, keys + "inputs.tag.required = true")
    refused = task(project, "start", *flags)
    assert (refused.code, "needs {tag}" in refused.output) == (2, True), refused


def test_a_user_who_cannot_write_the_logs_is_refused_at_the_start(project, podman):
    configure(project, 'suites = ["good"]' + podman.table('user = "1234:1234"'))
    for result in (job(project), task(project, "start", "--pipeline", "job")):
        assert (result.code, podman.names()) == (3, []), result
        assert "container.user 1234:1234 cannot write to the logs" in result.output


def test_a_started_container_is_reaped_after_its_ttl(project, podman):
    configure(project, 'suites = ["good"]' + podman.table())
    assert task(project, "start", "--pipeline", "job", "--ttl", "3").code == 0
    os.chown(project.path, 1234, 1234)
    made = project.write("made-by-root")
    wait_for(lambda: "1 container removed" in task(project, "reap").output)
    assert (podman.names(), made.stat().st_uid) == ([], 1234)


def test_runs_inside_two_containers_never_hold_one_device_at_once(project, podman):
    configure(project, 'suites = ["good"]\ndevice = "cpu"' + podman.table())
    standins.nvidia(project, 1)
    project.write("tools/nvidia-smi", (project.bin / "nvidia-smi").read_text(), executable=True)
    hold = "import os, time\ndef test_hold():\n    open('started', 'w').close()\n"
    project.write("test_hold.py", hold + "    while not os.path.exists('go'): time.sleep(0.05)")

    def run_in(name, *flags):
        assert task(project, "start", "--pipeline", "job", "--name", name).code == 0
        script = 'PATH=$PWD/tools:$PATH exec rigrun pytest --out "$0" "$@" -- test_hold.py'
        exec_ = ("rigrun", "container.exec", "--name", name, "--")
        return project.start(*exec_, "sh", "-c", script, name, "--device=cuda", *flags)

    first = run_in("first")
    wait_for(lambda: (project.path / "started").exists() or first.process.poll() is not None)
    second = run_in("second", "--wait=1").finish()
    project.write("go")
    assert (second.code, "cuda:0 is held by" in second.output) == (3, True), second
    assert first.finish().code == 0


def test_files_that_root_makes_go_to_the_owner_of_the_workspace(project, podman):
    step = '{ run = "mkdir -p made/deep; touch made/deep/file; ln -s /in-image made/link" }'
    configure(project, f'suites = ["good"]\nsetup = [{step}]' + podman.table())
    os.chown(project.path, 1234, 1234)
    result = job(project)
    assert (result.code, result.outcomes, podman.names()) == (0, {"good": "passed"}, []), result
    assert {path.lstat().st_uid for path in project.path.glob("made/**/*")} == {1234}


def test_a_removal_that_hangs_is_bounded_and_reported(project, podman):
    configure(project, 'suites = ["good"]' + podman.table())
    real = shutil.which("podman")
    standins.script(project, "podman", f'[ "$1" = rm ] && exec sleep 600\nexec {real} "$@"')
    result = job(project, env={"RIGRUN_ENGINE_TIMEOUT": "4"})
    assert (result.code, result.counts["passed"]) == (3, 1), result
    assert "was not removed: podman did not finish within 4s" in result.output


def test_a_missing_engine_is_a_fault_and_never_a_run_on_the_host(project, podman):
    configure(project, 'suites = ["env"]' + podman.table())
    down = {"DOCKER_HOST": f"unix://{project.bin}/absent", "RIGRUN_ENGINE": "docker"}
    result = job(project, env=down)
    assert (result.code, result.summary["verdict"]) == (3, "broken"), result
    assert (seen(project), podman.names()) == ([], [])


def test_without_its_image_only_the_hosts_teardown_steps_run_and_the_rest_are_named(
    project, podman
):
    steps = """[{ run = "touch inside" }, { run = 'echo $RIGRUN_PIPELINE >host', host = true }]"""
    configure(project, f'suites = ["env"]\nteardown = {steps}' + podman.table())
    result = job(project, "--image", "localhost/absent")
    assert (result.code, project.read("host")) == (3, "job\n"), result
    assert (result.summary["verdict"], seen(project), podman.names()) == ("broken", [], [])
    assert not (project.path / "inside").exists()
    note = "teardown: run touch inside was skipped, because the container did not start"
    assert note in result.summary["notes"]


def test_the_options_of_the_upstream_jobs_reach_the_container(project, podman):
    options = (
        'ipc = "host"',
        "ulimits = { stack = 67108864, nofile = 1000, nproc = 1000 }",
        'user = "0:99"',
    )
    configure(project, 'suites = ["good"]' + podman.table(*options))
    assert task(project, "start", "--pipeline", "job", "--name", "box").code == 0
    said = podman("exec", "box", "sh", "-c", "ulimit -s; ulimit -n; id -g; readlink /proc/1/ns/ipc")
    assert said.split() == ["65536", "1000", "99", os.readlink("/proc/self/ns/ipc")]  # noqa: PTH115
