"""`--slurm`, on a real Slurm of two nodes."""

import json
import re
import signal

import pytest

from support.harness import read_junit, wait_for
from support.slurm import CPU

FOUR = """
    import os, pytest

    @pytest.mark.parametrize("n", range(4))
    def test_n(n):
        print(n, os.environ["SLURM_ARRAY_TASK_ID"], file=open("ran", "a"), flush=True)
        assert str(n) != os.environ.get("FAIL")
"""
WAITING = """
    import os, time, pytest

    @pytest.mark.parametrize("n", range(6))
    def test_n(n):
        if n >= 3:
            job = "{SLURM_ARRAY_JOB_ID}_{SLURM_ARRAY_TASK_ID}".format_map(os.environ)
            print(job, file=open(f"waiting-{n}", "w"), flush=True)
            while not os.path.exists("go"):
                time.sleep(0.05)
"""


def start_waiting(project, *flags):
    project.write("test_a.py", WAITING)
    return project.start("rigrun", "pytest", "--out", "out", *CPU, "--workers", "1", *flags)


def job_of(project, n):
    return wait_for(lambda: project.lines(f"waiting-{n}"))[0]


def test_shards_run_as_an_array_and_give_one_report(project, cluster):
    project.write("test_a.py", FOUR)
    out = "o %j $(touch pwned) 'x'"
    args = ("--", "-k", "test_n or not (a and b)", "-o", "x=$(touch pwned); `touch pwned`")

    result = project.pytest(*CPU, "--shards", 2, *args, out=out, env={"FAIL": "1"})

    assert result.code == 1, result
    assert result.counts == {"total": 4, "passed": 3, "failed": 1, "errored": 0, "skipped": 0}
    assert sorted(project.lines("ran")) == ["0 1", "1 2", "2 1", "3 2"]
    assert "test_a.py::test_n[1]" in result.output
    assert result.summary["problems"] == []
    assert len(list(result.out.glob("slurm/*/shard-?.log"))) == 2
    assert not (project.path / "pwned").exists()
    durations = json.loads((result.out / "durations.json").read_text())
    assert len(durations["suites"]["pytest"]) == 4


def test_several_suites_are_judged_as_wholes(project, cluster):
    project.write("test_a.py", FOUR)
    project.write("known.toml", "[[known]]\ntest = 'test_a.py::test_n[2]'\nreason = 'old'")
    project.write(
        "rigrun.toml",
        """
        slurm = { shards = 2 }
        suites.unit = { pytest = [], min_tests = 4, known = "known.toml", env = { FAIL = "2" } }
        suites.smoke = { command = ["true"] }
        """,
    )
    result = project.rigrun("run", "unit,smoke", *CPU)
    assert (result.code, result.counts["total"], result.found("known")) == (0, 5, ["test_n[2]"])
    assert [cell["verdict"] for cell in result.summary["cells"]] == ["passed", "passed"]


def test_each_chosen_combination_of_a_matrix_is_joined_into_a_cell(project, cluster):
    project.write("test_a.py", FOUR)
    matrix = 'matrix = { bad = ["1", "8", "9"] }'
    project.write("rigrun.toml", f'[suites.k]\npytest = []\nenv.FAIL = "{{bad}}"\n{matrix}')
    result = project.rigrun("run", "k", *CPU, "--shards=2", "--axis=bad=1", "--axis=bad=9")
    assert (result.code, result.counts["total"], result.summary["problems"]) == (1, 8, []), result
    verdicts = {cell["header"]["axes"]["bad"]: cell["verdict"] for cell in result.summary["cells"]}
    assert verdicts == {"1": "failed", "9": "passed"}


def test_the_baseline_and_pytests_own_report_hold_every_shard(project, cluster):
    project.write(
        "test_a.py",
        """
        def test_one(record_property): record_property("metric:loss", 1.5)
        def test_two(record_property): record_property("metric:loss", 2.5)
        """,
    )
    result = project.pytest(*CPU, "--shards", 2, "--update-baseline", "--", "--junitxml=own.xml")
    assert result.code == 0, result
    (stored,) = json.loads(project.read("rigrun-baseline.json"))["values"].values()
    assert stored == {"test_a.test_one": {"loss": 1.5}, "test_a.test_two": {"loss": 2.5}}
    assert read_junit(project.path / "own.xml").keys() == stored.keys()


def test_a_nox_session_runs_itself_in_the_job(project, cluster):
    project.write("test_a.py", FOUR)
    project.write("rigrun.toml", "suites.unit = { pytest = [] }")
    project.write("noxfile.py", "import rigrun.sessions\nrigrun.sessions.register()")
    flags = (*CPU, "--out", "out", "--", "-k", "0 or 1")
    result = project.run("nox", "--no-venv", "-s", "unit", "--", *flags)
    assert (result.code, result.counts["passed"]) == (0, 2), result
    assert sorted(project.lines("ran")) == ["0 1", "1 1"]


PIPELINE = """
    suites.unit = { pytest = [], min_tests = 4 }
    suites.smoke = { command = ["true"] }

    [pipelines.nightly]
    suites = ["unit", "smoke"]
    device = "cpu"
    inputs.wrong = {}
    env = { FAIL = "{wrong}" }
    setup = [{ run = ["sh", "-c", 'test "$SLURM_ARRAY_TASK_ID" != "$NO_SETUP_IN"'] }]
    upload = "store"
    failure_code = 8
"""


def test_a_pipeline_uploads_the_merged_report_and_keeps_its_failure_code(project, cluster):
    project.write("test_a.py", FOUR)
    project.write("rigrun.toml", PIPELINE)
    result = project.run("rigrun", "ci.nightly", "--slurm", "--shards=2", "--wrong=3", out="store")
    assert result.code == 8, result
    assert result.counts == {"total": 5, "passed": 4, "failed": 1, "errored": 0, "skipped": 0}
    assert (len(result.cases), result.summary["problems"]) == (5, [])
    assert {path.name for path in result.out.iterdir() if path.is_dir()} == {"logs", "slurm"}
    assert '"Waiting in the queue"' in (result.out / "report.html").read_text()
    assert list(result.out.glob("slurm/*/shard-2/unit-*/logs/worker-0.log"))


def test_a_set_up_that_fails_in_one_shard_breaks_the_pipeline(project, cluster):
    project.write("test_a.py", FOUR)
    project.write("rigrun.toml", PIPELINE)
    result = project.rigrun("ci.nightly", "--slurm", "--shards=2", env={"NO_SETUP_IN": "2"})
    assert (result.code, result.summary["verdict"]) == (3, "broken"), result
    assert "shard 2/2: " in result.output
    moved = result.out.rename(project.path / "moved")
    project.run("rigrun", "report.gate", moved, "--out", "gated")
    problems = json.loads(project.read("gated/summary.json"))["problems"]
    (log,) = (log for problem in problems for log in problem.get("logs", ()))
    assert re.fullmatch(r"\.\./moved/slurm/\w+/shard-2/logs/set-up-run\.log", log)


def test_an_earlier_submission_is_never_counted(project, cluster):
    project.write("rigrun.toml", "suites.smoke = { command = ['touch', '{out}/model.bin'] }")
    assert project.rigrun("run", "smoke", *CPU).code == 0
    (model,) = project.out.rglob("model.bin")

    # With this option the job dies before rigrun starts in it.
    options = "slurm.options = ['--output=/no/such/folder/log']\n"
    project.write("rigrun.toml", options + project.read("rigrun.toml"))
    result = project.rigrun("run", "smoke", *CPU)

    assert (result.code, result.counts["passed"], result.found("missing")) == (1, 0, ["smoke"])
    assert "shard 1/1 was lost" in result.output
    assert list(model.parent.iterdir()) == [model]
    assert project.run("rigrun", "report.gate", "out").code == 1


@pytest.mark.parametrize("how", [["--signal=KILL", "--batch"], []], ids=["killed", "stopped"])
def test_a_shard_that_slurm_ends_is_lost_and_the_other_is_kept(project, cluster, how):
    running = start_waiting(project, "--shards", 2)
    cluster.ask("scancel", *how, job_of(project, 3))
    wait_for(lambda: cluster.queue() == ["RUNNING"])
    project.write("go")

    result = running.finish()

    assert (result.code, result.summary["verdict"]) == (1, "failed"), result
    assert "shard 2/2 was lost: Slurm says" in result.output
    (lost,) = (problem for problem in result.summary["problems"] if "was lost" in problem["text"])
    assert lost["output"] in (result.out / lost["logs"][0]).read_text()
    assert result.counts == {"total": 6, "passed": 4, "failed": 0, "errored": 2, "skipped": 0}
    assert project.run("rigrun", "report.gate", "out/junit.xml").code == 1


def test_a_requeued_shard_goes_on_where_it_stopped(project, cluster):
    running = start_waiting(project, "--resume")
    job = job_of(project, 3)
    cluster.ask("scontrol", "requeue", job)
    wait_for(lambda: cluster.queue() == ["PENDING"])
    project.write("go")
    # Slurm would hold it back for two minutes.
    cluster.ask("scontrol", "update", f"JobId={job}", "StartTime=now+2")

    result = running.finish()

    assert (result.code, result.counts["passed"]) == (0, 6), result
    assert "resumed: 3 of 6 tests had their verdict" in " ".join(result.summary["notes"])


def test_cancelling_ends_running_and_queued_shards_and_keeps_their_results(project, cluster):
    running = start_waiting(project, "--shards", 3)
    job_of(project, 3), job_of(project, 4)
    assert sorted(cluster.queue()) == ["PENDING", "RUNNING", "RUNNING"]

    running.process.send_signal(signal.SIGINT)
    result = running.finish(7)

    assert (result.code, result.summary["verdict"]) == (130, "cancelled"), result
    assert result.counts["passed"] == 2
    assert set(cluster.queue()) <= {"COMPLETING"}


def test_kill_9_of_the_submitter_ends_the_job_on_every_node(project, cluster):
    running = start_waiting(project, "--nodes", 2)
    job_of(project, 3)
    running.process.kill()
    running.finish()
    wait_for(lambda: not cluster.queue(), 30)
    assert project.run("rigrun", "report.gate", "out").code != 0


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ("partition = 'nowhere'", "invalid partition"),
        ("partition = 'closed', queue_timeout = 1", "is still PENDING"),
    ],
)
def test_a_job_that_is_refused_or_never_starts_is_the_machines_fault(project, cluster, table, said):
    project.write("rigrun.toml", f"slurm = {{ {table} }}")
    result = project.pytest(*CPU)
    assert (result.code, result.summary["verdict"]) == (3, "broken"), result
    assert said in result.output


def test_a_gpu_job_gets_its_gpus_and_fails_on_a_node_that_lost_them(project, cluster, gpus):
    project.write(
        "test_a.py",
        """
        import os, pytest

        @pytest.mark.parametrize("n", range(2))
        def test_n(n):
            assert os.environ["SLURM_JOB_GPUS"] == os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"
        """,
    )
    flags = ("--slurm", "--shards", 2, "--device", "cuda", "--device-count", 2)
    result = project.pytest(*flags, env={"NO_GPU_ON": "two", "CUDA_VISIBLE_DEVICES": ""})
    assert (result.code, result.counts["passed"]) == (3, 1), result
    assert "No devices were found" in result.output


@pytest.mark.parametrize(
    ("settings", "cpus"),
    [
        ('partition = "large"', "8"),
        ('partition = "closed"', "2"),
        ('partition = "generous"', "1"),
        ('options = ["--hold"]', "2"),
        ('partition = "large", options = ["--cpus-per-gpu=3"]', "1"),
    ],
    ids=[
        "several",
        "what the nodes have",
        "its partition's default",
        "another's default",
        "the user's option",
    ],
)
def test_each_gpu_gets_several_cpus_unless_someone_else_has_said(project, cluster, settings, cpus):
    project.write("rigrun.toml", f"slurm = {{ gpus = 2, {settings} }}")
    running = project.start("rigrun", "pytest", "--slurm", "--device=cuda")
    wait_for(lambda: cluster.queue() or running.process.poll() is not None)
    asked = cluster.ask("squeue", "--noheader", "--Format=cpus-per-task")
    running.process.terminate()
    assert (running.finish().code, asked) == (143, cpus), running.output


def test_a_dry_run_shows_the_submission_and_writes_nothing(project):
    project.write(
        "rigrun.toml",
        """
        suites.big = { pytest = [], ranks = 8, nodes = 2 }

        [slurm]
        partition = "gpu"
        time = "90m"
        cpus = 16
        gres = "gpu:h100"
        options = ["--comment=a b"]
        """,
    )
    flags = ("--slurm", "--shards", 3, "--device", "cuda", "--timeout", "2m", "--dry-run")
    result = project.rigrun("run", "big", *flags, "--", "-k", "a b")
    assert result.code == 0, result
    for words in (
        "--array=1-3 --nodes=2 --ntasks-per-node=1 --cpus-per-task=16 --gres=gpu:h100:4",
        "--partition=gpu --time=90",
        "'--comment=a b'",
        "rigrun run big --device=cuda --timeout=120",
        "-- -k 'a b'",
    ):
        assert words in result.output
    assert not project.out.exists()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--slurm", "names no device"),
        ("--slurm --device cuda --device-count all", "set slurm.gpus"),
        ("--slurm --shard 1/2", "use --shards N"),
        ("--shards 2", "needs --slurm"),
        ("--nodes 2 --ranks 3", "cannot be spread evenly"),
        ("--nodes 2", "add --slurm"),
    ],
)
def test_wrong_usage_is_refused_before_anything_is_submitted(project, flags, said):
    result = project.pytest(*flags.split())
    assert result.code == 2, result
    assert said in result.output


def test_a_suite_may_not_reach_past_the_mask_that_slurm_sets(project):
    project.write("rigrun.toml", "suites.a = { pytest = [], device = 'xpu', inherit_mask = false }")
    result = project.rigrun("run", "a", "--slurm", "--dry-run")
    assert result.code == 2, result
    assert "other jobs' devices" in result.output
