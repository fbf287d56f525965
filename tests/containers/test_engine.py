"""What an engine is, whatever its program is called."""

import json
import shutil

import pytest

from rigrun.containers.engine import Engine
from support import standins


@pytest.fixture
def ask(project, monkeypatch):
    def facts(name):
        for key, value in project.env.items():
            monkeypatch.setenv(key, value)
        engine = Engine(name)
        return engine.kind, engine.rootless, engine.docker_client

    return facts


def test_podman_is_known_under_its_name_behind_dockers_client_and_behind_its_shim(
    project, docker, ask
):
    assert ask("podman") == ("podman", False, False)
    assert ask("docker") == ("podman", False, True)
    shim = f'echo "Emulate Docker CLI using podman." >&2\nexec {shutil.which("podman")} "$@"'
    standins.script(project, "docker", shim)
    assert ask("docker") == ("podman", False, False)


def test_a_rootless_docker_engine_is_known_by_its_security_options(project, ask):
    info = {"ServerVersion": "28.2.2", "SecurityOptions": ["name=seccomp", "name=rootless"]}
    version = {"Server": {"Components": [{"Name": "Engine"}, {"Name": "rootlesskit"}]}}
    answers = f"info) echo '{json.dumps(info)}';; version) echo '{json.dumps(version)}';;"
    standins.script(project, "docker", f"case $1 in {answers} esac")
    assert ask("docker") == ("docker", True, True)


def test_an_engine_that_does_not_answer_is_taken_for_what_its_name_says(ask):
    assert ask("docker") == ("docker", False, True)
