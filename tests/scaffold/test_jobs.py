"""The files in ci/templates/, and the jobs that are made from them for a project."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from rigrun.base.errors import UsageError
from rigrun.config.load import load
from rigrun.scaffold import jobs
from support import kit
from support.harness import ROOT

TEMPLATES = ROOT / "ci/templates"
MINOR = f"3.{sys.version_info.minor}"
CPU = '[suites.unit]\npytest = []\n[suites.3-12]\ncommand = ["true"]\n'
MIXED = f'{CPU}[suites.cpu-offload]\npytest = []\ndevice = "cuda"\n'
COMMIT = {"vcs": "git", "commit_id": "0123abc"}
CLONE = {"url": "https://example.com/a/rigrun.git", "vcs_info": COMMIT}


@pytest.fixture
def render(project, monkeypatch):
    """Renders as a rigrun would that was installed from `origin`."""

    def render(service, config=CPU, origin=None, folder="."):
        project.write("../site/rigrun-1.dist-info/METADATA", "Name: rigrun\nVersion: 1")
        project.write("../site/rigrun-1.dist-info/direct_url.json", json.dumps(origin or {}))
        monkeypatch.syspath_prepend(project.path / "../site")
        return jobs.render(service, load(project.write(f"{folder}/rigrun.toml", config).parent))

    return render


def scripts(job):
    return [step["run"] for step in job["steps"] if "run" in step]


def test_the_github_templates_and_jobs_pass_actionlint(project, render):
    files = [
        *TEMPLATES.glob("github*.yml"),
        project.write("cpu.yml", render("github")[1]),
        project.write("mixed.yml", render("github", MIXED, CLONE, "python/3.12")[1]),
    ]
    done = subprocess.run([kit.tool("actionlint"), *files], capture_output=True, text=True)
    assert (done.returncode, len(files)) == (0, 4), done.stdout + done.stderr


@pytest.mark.parametrize("name", ["github.yml", "gitlab.yml"])
def test_a_pipeline_templates_line_is_execed_names_its_device_and_works(project, name):
    (line,) = re.findall(r" exec ci/bootstrap invoke (.*)", (TEMPLATES / name).read_text())
    assert "--device cuda" in line
    result = project.run("rigrun", *line.split(), "--dry-run")
    assert result.code == 0, result


@pytest.mark.parametrize("path", sorted(TEMPLATES.glob("*.yml")), ids=lambda path: path.name)
def test_a_template_caches_only_history_and_keeps_it_and_the_reports_after_a_failure(path):
    template = yaml.safe_load(path.read_text())
    if path.name.startswith("gitlab"):
        job = next(iter(template.values()))
        folder = job["variables"]["RIGRUN_CACHE_DIR"].removeprefix("$CI_PROJECT_DIR/")
        assert job["cache"]["paths"] == [f"{folder}/history"]
        assert job["cache"]["when"] == job["artifacts"]["when"] == "always"
        return
    steps = [step for job in template["jobs"].values() for step in job["steps"]]
    restore, save = (step for step in steps if "actions/cache" in step.get("uses", ""))
    assert restore["with"]["path"] == save["with"]["path"] == "~/.cache/rigrun/history"
    assert ("cache/save@" in save["uses"], save["if"]) == (True, "always()")
    assert save["with"]["key"].startswith(restore["with"]["restore-keys"])
    assert {s["if"] for s in steps if "upload-artifact" in s.get("uses", "")} == {"always()"}


def test_the_github_jobs_commands_pass_together_and_fail_without_one_upload(project, render):
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    project.write("test_a.py", "def test_it(): ...")
    path, text = render("github")
    plan, test, gate = yaml.safe_load(text)["jobs"].values()
    assert path == ".github/workflows/rigrun.yml"
    assert {job["runs-on"] for job in (plan, test, gate)} == {"ubuntu-latest"}
    assert plan["steps"][1]["with"]["python-version"] == MINOR

    def run(job, **env):
        return project.run("bash", "-ec", scripts(job)[-1], env=env)

    assert run(plan, GITHUB_OUTPUT="outputs").code == 0
    cells = project.read("outputs").removeprefix("matrix=")
    script = scripts(test)[-1].replace("nox", "nox --no-venv")
    for n, row in enumerate(json.loads(cells)["include"]):
        env = {"SESSION": row["session"], "SHARD": row["shard"], "XML_LOG_DIR": f"test-reports/{n}"}
        assert project.run("bash", "-ec", script, env=env).code == 0
    assert run(gate, CELLS=cells).code == 0
    shutil.rmtree(project.path / "test-reports/0")
    result = run(gate, CELLS=cells)
    assert (result.code, f"unit-{MINOR}(cpu-abi1)" in result.output) == (1, True), result
    assert (gate["if"], run(gate, CELLS="").code) == ("always()", 2)


def test_gitlab_gets_a_job_for_each_suite_and_only_a_gpu_suite_asks_for_a_runner(render):
    path, text = render("gitlab", MIXED)
    shared, cpu, cuda = yaml.safe_load(text).values()
    assert (path, shared["image"]) == (".gitlab-ci.yml", f"python:{MINOR}")
    assert cpu["parallel"]["matrix"] == [{"DEVICE": "cpu", "SUITE": ["unit", "3-12"]}]
    assert cuda["parallel"]["matrix"] == [{"DEVICE": "cuda", "SUITE": ["cpu-offload"]}]
    assert ("tags" in cpu, cuda["tags"]) == (False, ["gpu"])
    assert "self-hosted" in yaml.safe_load(render("github", MIXED)[1])["jobs"]["test"]["runs-on"]


@pytest.mark.parametrize(
    ("origin", "source"),
    [
        (CLONE, "git+https://example.com/a/rigrun.git@0123abc"),
        (
            CLONE | {"subdirectory": "x"},
            "git+https://example.com/a/rigrun.git@0123abc#subdirectory=x",
        ),
        ({"url": "https://example.com/rigrun-1.whl"}, "https://example.com/rigrun-1.whl"),
        ({"url": "https://example.com/rigrun-1.whl?token=x"}, ""),
        ({"url": "https://me:word@example.com/rigrun", "vcs_info": COMMIT}, ""),
        ({"url": "ssh://git@example.com/rigrun", "vcs_info": COMMIT}, ""),
        ({"url": "http://127.0.0.1:8000/rigrun-1.whl"}, ""),
        ({"url": "http://localhost/rigrun-1.whl"}, ""),
        ({"url": "file:///home/me/rigrun", "dir_info": {}}, ""),
        (None, ""),
    ],
)
def test_a_job_installs_from_rigruns_origin_only_if_any_runner_can(render, origin, source):
    gitlab = yaml.safe_load(render("gitlab", origin=origin)[1])
    assert gitlab[".rigrun"]["variables"]["RIGRUN_SOURCE"] == source
    github = yaml.safe_load(render("github", origin=origin)[1])
    assert re.findall("'(.*)'", github["env"]["RIGRUN_SOURCE"]) == ([source] if source else [])


def test_a_job_without_a_source_stops_and_names_the_variable(project, render):
    plan, _, gate = yaml.safe_load(render("github")[1])["jobs"].values()
    gitlab = yaml.safe_load(render("gitlab")[1])[".rigrun"]["script"]
    for line in (scripts(plan)[0], scripts(gate)[0], *(s for s in gitlab if "pip" in s)):
        result = project.run("bash", "-ec", line, env={"RIGRUN_SOURCE": ""})
        assert (bool(result.code), "RIGRUN_SOURCE: set this" in result.output) == (True, True)


def test_a_project_below_the_repositorys_top_gets_its_job_at_the_top(render):
    path, text = render("github", folder="lib/core")
    workflow = yaml.safe_load(text)
    assert path == "../../.github/workflows/rigrun.yml"
    assert workflow["defaults"]["run"]["working-directory"] == "./lib/core/"
    assert text.count("path: ./lib/core/test-reports") == 2
    assert "- cd ./lib/core/\n" in render("gitlab", folder="lib/core")[1]
    with pytest.raises(UsageError, match="cannot name the folder"):
        render("github", folder="${{ x }}")


def test_a_project_without_suites_gets_no_job(render):
    with pytest.raises(UsageError, match="needs a suite of the project's own"):
        render("github", "")
