"""`rigrun doctor`: each lack is named, with what to do about it."""

import fcntl
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from support import standins
from support.harness import need


@pytest.fixture
def project(project, tmp_path):
    """The machine's own engine is never asked."""
    project.env |= {"RIGRUN_ENGINE": "docker", "DOCKER_HOST": f"unix://{tmp_path}/none"}
    return project


def doctor(project, *args, **options):
    return project.run("rigrun", "doctor", *args, **options)


def advice(result, state, topic, found):
    """What the user is told to do about a line, which must be there."""
    line = rf"^{state} +{topic} +.*{re.escape(found)}.*(?:\n {{15}}.*)*?\n {{15}}-> (.+)"
    match = re.search(line, result.output, re.M)
    assert match, result
    return match[1]


def test_a_working_machine_passes(project, torch_python):
    result = doctor(project, "--device", "cpu", "--interpreter", torch_python)
    assert result.code == 0, result
    assert re.search(r"^ok +torch +2\..*ABI 1, works on cpu$", result.output, re.M)
    topics = set(re.findall(r"^(?:ok|warn) +(\w+)", result.output, re.M))
    assert topics == {"python", "devices", "torch", "shm", "cache", "leases", "engine", "upload"}


def test_one_failure_hides_no_other(project):
    standins.script(project, "nvidia-smi", "echo 'Driver/library version mismatch'; exit 18")
    blocked = str(project.write("file") / "cache")
    result = doctor(project, "--interpreter", "nowhere", env={"RIGRUN_CACHE_DIR": blocked})
    assert result.code == 3
    assert "--interpreter" in advice(result, "FAIL", "python", "nowhere was not found")
    assert "driver" in advice(result, "FAIL", "devices", "version mismatch")
    assert "RIGRUN_CACHE_DIR" in advice(result, "FAIL", "cache", blocked)
    assert "\n3 failures" in result.output


def test_a_torch_that_does_not_import_fails(project):
    project.write("lib/torch/__init__.py", "raise ImportError('libcudnn.so.9 is missing')")
    result = doctor(project, "--device", "cpu", env={"PYTHONPATH": str(project.path / "lib")})
    assert result.code == 3
    assert "install" in advice(result, "FAIL", "torch", "libcudnn.so.9 is missing")


def test_a_lost_device_a_leased_one_and_a_cpu_build_of_torch(project):
    standins.nvidia(project, 2, used={1: "[GPU is lost]"})
    lock = Path(project.env["RIGRUN_LOCK_DIR"], f"{standins.uuid(0)}.lock")
    lock.parent.mkdir()
    lock.write_text("the nightly job")
    project.write("lib/torch/__init__.py")
    project.write("lib/torch/version.py", "__version__ = '2.9.0+cpu'")
    env = {"CUDA_VISIBLE_DEVICES": "0,1", "PYTHONPATH": str(project.path / "lib")}
    with lock.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        result = doctor(project, env=env)
    assert result.code == 3
    assert "wait" in advice(result, "warn", "devices", "leased by the nightly job")
    assert "reset" in advice(result, "FAIL", "devices", "cuda:1 (NVIDIA H100): GPU is lost")
    assert "cuda build" in advice(result, "FAIL", "torch", "built for cpu, not cuda")


def test_the_small_shm_of_a_default_container_is_a_warning(project):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]
    mount = "mount -t tmpfs -o size=64m tmpfs /dev/shm"
    allowed = shutil.which("unshare") and not subprocess.run([*private, mount]).returncode
    need(allowed, "a private mount namespace")
    result = project.run(*private, f"{mount} && rigrun doctor --device cpu")
    assert result.code == 0, result
    assert "--shm-size" in advice(result, "warn", "shm", "only 64 MiB")


def test_each_pipelines_engine_image_and_upload_target_are_tried(project, tmp_path):
    podman = need(shutil.which("podman"), "podman")
    store = f"driver = 'vfs'\ngraphroot = '{tmp_path}/images'\nrunroot = '{tmp_path}/run'"
    project.env["CONTAINERS_STORAGE_CONF"] = str(project.write("s.conf", f"[storage]\n{store}"))
    with tarfile.open(project.path / "image.tar", "w") as image:
        image.add(project.write("file"), "file")
    assert project.run(podman, "import", "image.tar", "localhost/here:1").code == 0
    project.write(
        "rigrun.toml",
        """
        [pipelines.good]
        suites = ["attention"]
        container = { image = "localhost/here:1", engine = "podman" }
        upload = "store/{pipeline}"
        [pipelines.imageless]
        suites = ["attention"]
        container = { image = "localhost/gone:1", engine = "podman", pull = "never" }
        [pipelines.bad]
        suites = ["attention"]
        container = { image = "localhost/here:1", engine = "docker" }
        upload = "file/logs"
        """,
    )
    result = doctor(project, "--device", "cpu")
    assert result.code == 3
    assert "ok    engine   ci.good: podman answers, and has localhost/here:1" in result.output
    assert "podman pull" in advice(result, "FAIL", "engine", "does not have localhost/gone:1")
    assert "--image none" in advice(result, "FAIL", "engine", "ci.bad: no container engine works")
    assert f"ok    upload   ci.good: {project.path}/store/good took a file" in result.output
    assert list((project.path / "store/good").iterdir()) == []
    assert "--upload none" in advice(result, "FAIL", "upload", "ci.bad: cannot write")
