"""What a container may do with the folders that it is given, and an engine that lacks them."""

import json
import shutil

import pytest

from support import kit, standins
from support.harness import ROOT, need
from support.kit import configure, job, seen, task


def test_there_is_no_pid_limit_and_selinux_is_off_without_new_labels(project, engine):
    configure(project, 'suites = ["good"]' + engine.table())
    assert task(project, "start", "--pipeline=job", "--name=box").code == 0
    limit = engine("exec", "box", "sh", "-c", "cat /sys/fs/cgroup/pids*.max /sys/fs/*/pids/*.max;:")
    (made,) = json.loads(engine("inspect", "box"))
    assert (limit, made["HostConfig"]["SecurityOpt"]) == ("max\n", ["label=disable"])
    assert not any({"z", "Z"} & set(mount["Options"]) for mount in made["Mounts"])
    assert task(project, "stop", "--name=box").code == 0


def test_a_label_of_the_users_own_is_kept(project):
    keys = 'suites = ["good"]\ndevice = "cpu"\ncontainer.image = "x"\n'
    configure(project, keys + 'container.options = ["--security-opt", "label=type:gpu_t"]')
    shown = job(project, "--dry-run").output
    assert ("label=type:gpu_t" in shown, "label=disable" in shown) == (True, False)


def test_git_trusts_the_workspace_its_submodules_and_its_clones_whoever_owns_them(project, podman):
    pin = kit.commit(project.bin / "upstream", {"a": ""})
    kit.commit(project.path / "vendor", {"b": ""})
    kit.commit(project.path, {".gitmodules": '[submodule "v"]\n\tpath = vendor\n'})
    status = "for each in . vendor deps/clone; do git -C $each status; done"
    keys = f"""
        suites = ["good"]
        env = {{ GIT_CONFIG_COUNT = 1, GIT_CONFIG_KEY_0 = "user.name", GIT_CONFIG_VALUE_0 = "Ada" }}
        setup = [
          {{ git = "{project.bin}/upstream", pin = "{pin}", to = "deps/clone" }},
          {{ run = "chown -R 1234 .; {status}; git config user.name >name" }},
        ]
    """
    configure(project, keys + podman.table())
    result = job(project)
    assert (result.code, project.lines("name")) == (0, ["Ada"]), result


@pytest.mark.parametrize("lacking", ["project", "bin"])
def test_an_engine_with_other_folders_at_rigruns_paths_is_noticed(project, docker, lacking):
    """The runner has a mount that the engine's service does not, as in a container of its own."""
    need(shutil.which("unshare"), "unshare")
    configure(project, 'suites = ["env"]' + docker.table())
    folder = project.path.with_name(lacking)
    script = 'cp -a "$0" "$0.own"; mount --bind "$0.own" "$0"; cd "$PWD"; exec rigrun ci.job'
    result = project.run("unshare", "--mount", "sh", "-ec", script, folder)
    assert (result.code, seen(project), docker.names()) == (3, [], []), result
    assert f"docker does not see this machine's {folder}" in result.output
    assert f"--volume={folder}:{folder} " in result.output


def test_an_empty_folder_in_place_of_rigruns_code_is_noticed(project, podman):
    """Docker's engine makes one for a source that it lacks."""
    empty = project.bin / "empty"
    empty.mkdir()
    code = ROOT / "src" / "rigrun"
    swap = f'for each; do shift; [ "$each" = --volume={code}:{code}:ro ] && each={{}}; '
    swap = swap.format(f"--volume={empty}:{code}") + 'set -- "$@" "$each"; done'
    standins.script(project, "podman", f'{swap}\nexec {shutil.which("podman")} "$@"')
    configure(project, 'suites = ["env"]' + podman.table())
    result = job(project)
    assert (result.code, seen(project), podman.names()) == (3, [], []), result
    assert f"podman does not see this machine's {code}," in result.output
