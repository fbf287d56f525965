"""The release's configuration keys, placeholders and pipeline variables still work."""

import json
import re
from zipfile import ZipFile

import pytest

# Commands, and values from every-key.toml that each one's plan must show.
PLANS = {
    "run kernels,fused,native,smoke --interpreter python": """
        KERNEL_MODE=fused KERNEL_LEVEL=3 exclude.txt known.toml
        cmake-build test_gate test_mask bin/*_test --gtest_shuffle train.py
    """,
    "run kernels --slurm": "1-3 big-gpus --time=90 --cpus-per-task=16 gpu:h100:4 --account=ml",
    "ci.scoped --variant debug --line rolling --triton-version 3.6.0": """
        torch==2.11.0 numpy triton==3.6.0 3.12 SHARED=scoped-rolling DEBUG_KEYS=1 published/none
        prepare-scope IN_SCOPE=python --scope-argument
        prepare-variant IN_VARIANT=debug --variant-argument
    """,
    "ci.boxed": """
        step-folder IN_STEP=1 wanted.txt files.invalid/data.tar unpacked git.invalid/ops.git v1.2
        env.sh setvars.sh conda-env lib/*.so kernel.yama.ptrace_scope clean-up
        podman localhost/trainer:1 32g test-net crun --privileged 8080:80 memlock=-1 /host-usr
        LICENCE --cap-add=SYS_PTRACE bucket-folder store.invalid checkpoint profiles
    """,
}


@pytest.mark.parametrize("file", ["rigrun.toml", "pyproject.toml"])
@pytest.mark.parametrize("command", PLANS)
def test_a_configuration_with_every_key_gives_its_plan(project, file, command):
    text = project.read("every-key.toml")
    if file == "pyproject.toml":
        text = "[tool.rigrun]\n" + re.sub(r"(?m)^\[", "[tool.rigrun.", text)
    (project.path / "rigrun.toml").unlink()
    project.write(file, text)
    result = project.run("rigrun", *command.split(), "--dry-run", env={"LICENCE": "not-for-logs"})
    assert result.code == 0, result
    assert [value for value in PLANS[command].split() if value not in result.output] == [], result


def test_a_pipeline_fills_its_placeholders_sets_its_variables_and_uploads(project):
    project.write(
        "rigrun.toml",
        """
        secrets = ["LICENCE"]

        [suites.record]
        command = ["python", "record.py", "{out}", "{device}", "{device_count}", "{{out}}"]
        health = ["true"]
        expect = "recorded"
        files = ["{out}/seen.json"]

        [pipelines.job]
        scopes.main.suites = ["record"]
        inputs.line.default = "lts"
        env.FILLED = "{pipeline} {pr} {commit} {branch} {abi} {scopes} {line} {root} {scratch}"
        setup = [{ run = ["touch", "{out}/set-up"] }]
        teardown = [{ run = 'touch "$RIGRUN_REPORTS/torn-down"' }]
        upload = "published/{pr}"
        """,
    )
    project.write(
        "record.py",
        """
        import json, os, pathlib, sys
        pathlib.Path(sys.argv[1], "seen.json").write_text("{}")
        pathlib.Path("seen.json").write_text(json.dumps([sys.argv[2:], dict(os.environ)]))
        print("recorded", os.environ["LICENCE"])
        """,
    )
    given = {"PR_ID": "12", "COMMIT_ID": "abc", "BRANCH": "fix", "LICENCE": "not-for-logs"}
    result = project.rigrun("ci.job", "--abi", "1", env=given)
    assert result.code == 0, result

    args, env = json.loads(project.read("seen.json"))
    scratch = env["RIGRUN_PIPELINE_SCRATCH"]
    assert args == ["cuda", "1", "{out}"]
    assert env["FILLED"] == f"job 12 abc fix 1 main lts {project.path} {scratch}"
    names = ("PIPELINE", "PR", "COMMIT", "BRANCH", "INPUT_LINE")
    assert [env[f"RIGRUN_{name}"] for name in names] == ["job", "12", "abc", "fix", "lts"]
    assert {"HF_HOME", "HF_DATASETS_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"} <= {*env}
    for path in ("out/set-up", "out/torn-down", "out/logs/environment.json"):
        assert (project.path / path).exists()
    assert (project.path / "published/12/summary.json").exists()
    logs = "".join(path.read_text() for path in project.out.rglob("*.log"))
    assert "recorded" in logs
    assert "not-for-logs" not in logs


@pytest.mark.parametrize(
    "variables",
    [
        {"RIGRUN_EVENT": "release"},
        {"RIGRUN_LABELS": "other,skip-ci"},
        {"RIGRUN_TITLE": "[skip] Reword"},
        {"WITH_TESTING": "OFF"},
        {"RIGRUN_BASE": "HEAD"},  # Nothing has changed since, so no `when` rule holds.
    ],
    ids=" ".join,
)
def test_a_variable_tells_the_rules_to_skip_a_pipeline(project, variables):
    if "RIGRUN_BASE" in variables:
        git = "git init && git -c user.name=a -c user.email=a@b commit --allow-empty -m First"
        assert project.run("sh", "-c", f"{git} --no-gpg-sign").code == 0
    # Were it not skipped, it would end at its first step, which is no program.
    env = variables | {"RIGRUN_CONFIG": "every-key.toml"}
    result = project.rigrun("ci.scoped", "--triton-version", "3.6.0", env=env)
    assert (result.code, result.summary["verdict"]) == (0, "skipped"), result


@pytest.mark.parametrize("variable", ["RIGRUN_TORCH_INDEX", "RIGRUN_TORCH_CPU_INDEX"])
def test_a_variable_names_the_index_that_torch_comes_from(project, variable):
    project.write("rigrun.toml", '[suites.job]\ncommand = ["true"]\ntorch = true')
    wheel = project.write("index/torch/torch-2.11.0+indexed-py3-none-any.whl")
    project.write("index/torch/index.html", f'<a href="{wheel.name}">{wheel.name}</a>')
    about = "torch-2.11.0+indexed.dist-info"
    with ZipFile(wheel, "w") as files:
        files.writestr("torch/__init__.py", "")
        files.writestr("torch/version.py", "__version__ = '2.11.0+indexed'")
        files.writestr("torch/lib/libc10.so", "_ZN3c10St7__cxx11")
        files.writestr(
            f"{about}/METADATA", "Metadata-Version: 2.1\nName: torch\nVersion: 2.11.0+indexed"
        )
        files.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        files.writestr(f"{about}/RECORD", "")
    env = {variable: (project.path / "index").as_uri(), "UV_OFFLINE": "1", "UV_NO_CACHE": "1"}
    env |= {"PIP_FIND_LINKS": "", "UV_FIND_LINKS": str(project.bin)}
    result = project.rigrun("run", "job", "--device", "cpu", "--torch", "2.11", env=env)
    assert result.code == 0, result
    assert result.summary["cells"][0]["header"]["torch"] == "2.11.0+indexed"
