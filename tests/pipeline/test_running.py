"""A pipeline on the host, from its first step to its last."""

import json
import signal
from pathlib import Path

import pytest

from support import standins
from support.harness import read_junit, wait_for
from support.kit import HOSTILE, configure, github, job, seen, start, verdicts

AFTER = """
upload = "kept"
teardown = [{ run = "exit 1" }, { run = "touch torn-down" }]
"""


def test_a_failed_suite_hides_no_later_one_and_sets_the_pipelines_own_code(project):
    configure(project, 'suites = ["bad", "good"]\nfailure_code = 8')
    project.write("tasks.py", "import rigrun.tasks\nns = rigrun.tasks.collection()")
    result = project.run("invoke", "ci.job", env={"GITHUB_ACTIONS": "true"}, out="test-reports")
    assert (result.code, result.summary["verdict"]) == (8, "failed"), result
    assert result.outcomes == {"bad": "failed", "good": "passed"}
    assert [len(read_junit(path)) for path in result.out.glob("*/junit.xml")] == [1, 1]
    assert "runs on the host" in result.output
    assert result.output.count("::group::") == result.output.count("::endgroup::") == 2


def test_fail_fast_reports_what_it_left_out(project):
    configure(project, 'suites = ["bad", "env"]')
    result = job(project, "--fail-fast")
    assert (result.code, seen(project)) == (1, []), result
    assert result.outcomes == {"bad": "failed", "env": "errored"}
    assert "env did not run, because of --fail-fast" in result.output


def test_a_command_that_fails_inside_set_up_breaks_the_run_and_the_rest_still_follows(project):
    setup = 'setup = [{ run = "false | cat; echo went on" }]'
    configure(project, f'suites = ["env"]\nfailure_code = 8\n{setup}{AFTER}')
    result = job(project)
    assert (result.code, result.summary["verdict"], seen(project)) == (3, "broken", []), result
    assert json.loads(project.read("kept/summary.json"))["verdict"] == "broken"
    assert (project.path / "torn-down").exists()
    assert project.run("rigrun", "report.gate", "out/junit.xml").code == 3


def test_a_failed_teardown_breaks_a_green_run_and_failed_tests_outrank_it(project):
    configure(project, f'suites = ["good", "bad"]{AFTER}')
    assert job(project, "--ut", "good").summary["verdict"] == "broken"
    assert job(project, "--ut", "bad").code == 1


def test_teardown_runs_when_the_devices_are_missing(project):
    standins.nvidia(project, 1)
    configure(project, f'suites = ["good"]\ndevices = 2{AFTER}')
    result = job(project)
    assert (result.code, project.read("torn-down")) == (3, ""), result


def test_teardown_may_empty_the_workspace_once_the_reports_are_uploaded(project, tmp_path):
    steps = '[{ run = "rm -r ./*" }, { run = "touch done" }]'
    configure(project, f'suites = ["good"]\nupload = "../kept"\nteardown = {steps}')
    result = job(project)
    assert (result.code, project.read("done")) == (0, ""), result
    assert len(read_junit(tmp_path / "kept/junit.xml")) == 1


def test_the_time_limit_of_the_whole_ends_a_suite_and_leaves_time_for_teardown(project):
    configure(project, f'suites = ["slow", "good"]\ntimeout = 3{AFTER}')
    result = job(project)
    assert result.code == 1, result
    assert "the pipeline passed its limit of 3s" in result.output
    assert result.outcomes == {"slow": "errored", "good": "errored"}
    assert (project.path / "torn-down").exists()


def test_a_step_is_ended_at_its_limit_with_all_that_it_started(project):
    step = '{ run = "setsid sleep 600 & sleep 600", timeout = 1 }'
    configure(project, f'suites = ["good"]\nsetup = [{step}]')
    result = job(project)
    assert result.code == 3, result
    assert "timed out after 1s" in result.output


@pytest.mark.parametrize("setup", ["true", "touch started; sleep 600"])
def test_a_cancelled_run_reports_uploads_and_cuts_a_slow_teardown_short(project, setup):
    teardown = '[{ run = "touch torn-down; sleep 600" }]'
    steps = f'setup = [{{ run = "{setup}" }}]\nteardown = {teardown}'
    configure(project, f'suites = ["slow", "good"]\nupload = "kept"\n{steps}')
    running = start(project)
    wait_for((project.path / "started").exists)
    running.process.send_signal(signal.SIGTERM)
    result = running.finish(30)
    assert (result.code, result.summary["verdict"]) == (143, "cancelled"), result
    assert result.counts["errored"] == 2
    assert "teardown: run touch torn-down; sleep 600: cut short" in result.output
    assert (project.path / "kept/junit.xml").exists()


def test_each_variant_has_its_own_set_up_environment_and_report(project):
    configure(
        project,
        """
        suites = ["env"]
        variants.one = { env = { V = 1 }, setup = [{ source = "one.sh" }] }
        variants.broken = { setup = [{ run = ["false"] }] }
        variants.two = { env = { V = 2 } }
        variants.rare = { env = { V = 3 }, default = false }
        """,
    )
    project.write("one.sh", "export ONLY=one")
    result = job(project)
    assert result.code == 3, result
    assert [(env["V"], env.get("ONLY")) for env in seen(project)] == [("1", "one"), ("2", None)]
    assert verdicts(result) == {"env-one": "passed", "env-two": "passed", "": "broken"}
    assert verdicts(job(project, "--variant", "rare")) == {"env-rare": "passed"}


def test_scopes_that_share_a_suite_each_run_it_unless_their_settings_are_equal(project):
    configure(
        project,
        """
        scopes.eager = { suites = ["env"], env.MODE = "eager" }
        scopes.again = { suites = ["env", "good"], env.MODE = "eager" }
        scopes.compiled = { suites = ["env"], env.MODE = "compiled" }
        """,
    )
    result = job(project)
    assert verdicts(result) == dict.fromkeys(("env-eager", "good", "env-compiled"), "passed")
    assert [env["MODE"] for env in seen(project)] == ["eager", "compiled"]
    commands = [cell["header"]["command"][:3] for cell in result.summary["cells"]]
    assert commands[:2] == [
        ["rigrun", "ci.job", f"--ut={ut}"] for ut in ("eager/env", "again/good")
    ]
    chosen = job(project, "--ut", "compiled,again/good")
    assert verdicts(chosen) == {"env-compiled": "passed", "good": "passed"}


def test_a_suite_that_no_variant_repeats_runs_once_or_is_noted(project):
    configure(project, 'suites = ["good", "env"]\nvariants.x.suites = ["good"]')
    assert list(verdicts(job(project))) == ["env", "good-x"]
    named = job(project, "--variant", "x")
    assert list(verdicts(named)) == ["good-x"]
    assert named.summary["notes"][0] == "env was left out: no chosen variant repeats it"
    assert job(project, "--variant", "x", "--ut", "env").code == 2


def test_only_the_command_line_waives_min_tests(project):
    project.write("test_a.py", "def test_one(): ...\ndef test_two(): ...")
    scope = 'scopes.s = { suites = ["unit"], args = ["-k", "one"] }'
    configure(project, scope, "[suites.unit]\npytest = []\nmin_tests = 2")
    for args in ((), ("--", "-rx")):
        result = job(project, *args)
        assert (result.code, "only 1 test ran" in result.output) == (1, True), result
    assert job(project, "--", "-xvk", "two").outcomes == {"test_two": "passed"}
    assert job(project, "--", "-xk", "two").code == 0


def test_a_value_that_looks_like_a_placeholder_reaches_a_suite_as_it_is(project):
    project.write("say.py", "import os, sys; print(*sys.argv[1:], *map(os.getenv, 'ABC'), sep='|')")
    suite = """
        [suites.say]
        command = ["python", "say.py", "{branch}", "{note}", "{device}"]
        env.A = "{branch}"
    """
    keys = """
        inputs.note = {}
        env.B = "{branch}"
        scopes.s = { suites = ["say"], args = ["{branch}"], env.C = "{branch}" }
    """
    configure(project, keys, suite)
    branch = "fix/{out}{{device}}{pr}"
    result = job(project, "--note", "{listed_files}", "--device=cpu", env={"BRANCH": branch})
    (log,) = result.out.glob("say-*/logs/command*.log")
    assert log.read_text().strip().split("|") == [branch, "{listed_files}", "cpu", *[branch] * 4]


def test_caches_belong_to_the_run_and_shared_ones_are_left_alone(project):
    configure(project, 'suites = ["env"]')
    shared = project.write("shared/kernel", "compiled").parent
    names = ("HF_HOME", "HF_DATASETS_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")
    assert job(project, env=dict.fromkeys(names, str(shared))).code == 0
    (env,) = seen(project)
    scratch = Path(env["RIGRUN_PIPELINE_SCRATCH"])
    assert all(scratch in Path(env[name]).parents for name in names)
    assert not scratch.exists()
    assert project.read("shared/kernel") == "compiled"


def test_the_pipelines_variables_outrank_rigruns_defaults(project):
    chosen = {"OMP_NUM_THREADS": "7", "GLOO_SOCKET_IFNAME": "ib0", "HF_HOME": "/models"}
    table = "\n".join(f'env.{name} = "{value}"' for name, value in chosen.items())
    configure(project, f'suites = ["env"]\n{table}')
    assert job(project, "--workers", "2").code == 0
    assert chosen.items() <= seen(project)[0].items()


def test_the_record_names_versions_driver_and_devices(project):
    standins.nvidia(project, 2)
    configure(project, 'suites = ["good"]')
    assert job(project).code == 0
    record = json.loads(project.read("out/logs/environment.json"))
    assert [device["driver"] for device in record["devices"]] == ["580.1", "580.1"]
    (cell,) = record["cells"].values()
    assert (record["format"], cell["packages"]["pytest"]) == (1, pytest.__version__)


def test_the_wait_for_idle_devices_has_a_limit(project):
    standins.nvidia(project, 2, used={1: 40000})
    configure(project, 'suites = ["good"]\nmax_memory = 10\nwait = 1')
    result = job(project)
    assert result.code == 3, result
    assert "still busy after 1s: cuda:1 has 40000 of 81559 MiB" in result.output


def test_shards_of_a_pipeline_add_up(project):
    project.write("test_a.py", "def test_one(): ...\ndef test_two(): ...")
    project.write("rigrun.toml", '[suites.unit]\npytest = []\n[pipelines.job]\nsuites = ["unit"]')
    for index in (1, 2):
        assert job(project, "--shard", f"{index}/2", out=f"all/{index}").counts["passed"] == 1
    gate = project.run("rigrun", "report.gate", "all")
    assert (gate.code, "2 passed" in gate.output) == (0, True), gate


def test_a_dry_run_shows_every_part_and_does_none(project):
    configure(
        project,
        """
        suites = ["env"]
        container = { image = "localhost/configured", privileged = true }
        env = { API_TOKEN = "written-in-the-file" }
        setup = [{ run = ["touch", "set-up"] }]
        upload = "s3://configured/x"
        teardown = [{ run = "touch torn-down" }]
        """,
    )
    flags = ("--image", "localhost/other", "--upload", "gs://other/{pr}", "--dry-run")
    result = job(project, *flags, env=github(project))
    assert result.code == 0, result
    shown = ("localhost/other", "--privileged", "touch set-up", "gs://other/7", "touch torn-down")
    assert [words for words in shown if words not in result.output] == []
    assert "configured" not in result.output
    assert "API_TOKEN=***" in result.output
    assert sorted(path.name for path in project.path.iterdir()) == [".git", "rigrun.toml"]


def test_a_title_branch_or_input_full_of_shell_syntax_stays_text(project):
    configure(
        project,
        """
        suites = ["good"]
        inputs.note = {}
        skip.titles = ["never"]
        upload = "kept/{branch}"
        setup = [
          { run = ["sh", "-c", 'printf %s "$1" >word', "sh", "{note}"] },
          { run = 'echo "{branch}" >script; echo "$RIGRUN_BRANCH"; echo x >"$RIGRUN_REPORTS/$RIGRUN_INPUT_NOTE"' },
        ]
        """,  # noqa: E501
    )
    env = github(project, title=HOSTILE) | {"GITHUB_HEAD_REF": f"../{HOSTILE}"}
    result = job(project, "--note", HOSTILE, env=env)
    assert result.code == 0, result
    assert (project.read("word"), project.read("script")) == (HOSTILE, "{branch}\n")
    (folder,) = (project.path / "kept").iterdir()
    assert (folder / HOSTILE).exists()
    assert not list(project.path.rglob("pwned"))
    assert "\n::error" not in result.output


@pytest.mark.parametrize(
    ("keys", "args", "message"),
    [
        ('suites = ["god"]', (), "unknown suite 'god'; did you mean 'good'?"),
        ('suites = ["good"]\nvariants.x.suites = ["bad"]', (), "variant x repeats bad, which"),
        ("", (), "set exactly one of suites, scopes"),
        ('suites = ["good"]\ncontainer.imag = "x"', (), "did you mean 'image'?"),
        ('suites = ["good"]\nsetup = [{ git = "x", to = "y" }]', (), "needs `pin`"),
        ('suites = ["good"]\ninputs.timeout = {}', (), "inputs.timeout: choose a name"),
        ('suites = ["good"]\ninputs.wheel.required = true', (), "needs --wheel"),
        ('suites = ["good"]', ("--upload", "s4://b"), "unknown scheme 's4'"),
        ('suites = ["good"]', ("--upload", "file://here"), "write file:///FOLDER"),
        ('suites = ["good"]', ("--upload", "x/{comit}"), "did you mean 'commit'?"),
        ('suites = ["good"]', ("--ut", ""), "unknown suite ''"),
    ],
)
def test_wrong_usage_is_refused_before_anything_runs(project, keys, args, message):
    configure(project, keys)
    result = job(project, *args)
    assert (result.code, message in result.output) == (2, True), result
    assert not project.out.exists()


@pytest.mark.parametrize("order", [["gpu", "host"], ["host", "gpu"]], ids="-".join)
def test_a_cpu_suite_runs_in_a_pipeline_that_has_leased_a_gpu(project, order):
    standins.nvidia(project, 2)
    project.write("test_a.py", "def test_one(): pass")
    top = "suites.gpu = { pytest = [], device = 'cuda' }\n"
    top += "suites.host = { pytest = [], device = 'cpu' }"
    project.write("rigrun.toml", f"{top}\n[pipelines.job]\nsuites = {order}\ndevices = 1")
    result = start(project).finish(60)
    assert (result.code, result.counts["passed"]) == (0, 2), result
