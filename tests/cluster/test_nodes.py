"""`--nodes`, on a real Slurm of two nodes."""

from support.harness import wait_for
from support.slurm import CPU


def test_a_fault_on_the_other_node_costs_one_test(project, cluster):
    project.write(
        "test_a.py",
        """
        import os, time

        def rank():
            return int(os.environ["RANK"])

        def test_places():
            names = "RANK LOCAL_RANK LOCAL_WORLD_SIZE WORLD_SIZE SLURMD_NODENAME".split()
            print(*map(os.environ.get, names), file=open("places", "a"), flush=True)

        def test_fails_while_the_others_wait():
            assert rank() != 3, "wrong sum"
            time.sleep(600)

        def test_exits_without_a_word():
            if rank() == 2:
                os._exit(0)

        def test_afterwards(): pass
        """,
    )
    result = project.pytest(*CPU, "--nodes", 2, "--ranks", 4)
    assert result.code == 1, result
    assert result.outcomes == {
        "test_places": "passed",
        "test_fails_while_the_others_wait": "failed",
        "test_exits_without_a_word": "errored",
        "test_afterwards": "passed",
    }
    places = ["0 0 2 4 one", "1 1 2 4 one", "2 0 2 4 two", "3 1 2 4 two"]
    assert sorted(project.lines("places")) == places
    assert result.case("test_fails_while_the_others_wait").message.startswith("rank 3: ")
    assert result.case("test_exits_without_a_word").message.startswith("rank 2: crashed")
    assert len(list(result.out.glob("slurm/*/shard-1/logs/worker-0-rank?.log"))) == 4


OUTER_JOB = {
    "SLURM_MEM_PER_CPU": "100",
    "SLURM_MEM_PER_NODE": "200",
    "SLURM_CPU_BIND": "quiet,mask_cpu:0xF0000000",
}
RECORD = """
    import os

    def test_it():
        print(*os.environ, file=open("seen", "a"))
"""


def test_the_variables_of_the_submitters_own_job_stay_behind(project, cluster):
    project.write("test_a.py", RECORD)
    outer = {"SLURM_JOB_ID": "999", "SLURM_GPUS_PER_TASK": "8", "SRUN_CPUS_PER_TASK": "64"}
    result = project.pytest(*CPU, "--nodes", 2, env=OUTER_JOB | outer | {"PMI_RANK": "0"})
    assert (result.code, len(project.lines("seen"))) == (0, 2), result
    names = set(project.read("seen").split())
    assert names & {"SLURM_CONF", "SLURM_MEM_PER_CPU", "PMI_RANK"} == {"SLURM_CONF"}


def test_ranks_start_in_a_job_of_the_users_own_that_has_inherited_them(project, cluster):
    project.write("test_a.py", RECORD)
    script = "rigrun pytest --device cpu --nodes 2"
    argv = ("sbatch", "--wait", "--nodes=2", "--output=log", "--wrap", script)
    result = project.run(*argv, env=OUTER_JOB)
    assert (result.code, len(project.lines("seen"))) == (0, 2), project.read("log")


def test_a_rank_that_hangs_on_the_other_node_leaves_its_stack(project, cluster):
    project.write(
        "test_a.py",
        """
        import os, threading, time

        # With a thread running, workers cannot be forks.
        threading.Thread(target=time.sleep, args=(600,), daemon=True).start()

        def test_hangs():
            while os.environ["SLURMD_NODENAME"] == "two":
                time.sleep(1)

        def test_afterwards(): pass
        """,
    )
    result = project.pytest(*CPU, "--nodes", 2, "--timeout", 2)
    assert result.outcomes == {"test_hangs": "errored", "test_afterwards": "passed"}, result
    assert result.case("test_hangs").message == "rank 1: timed out after 2s"
    assert " in test_hangs" in result.case("test_hangs").text


def test_a_node_that_goes_away_is_not_a_pass(project, cluster):
    project.write(
        "test_a.py",
        """
        import os, subprocess, time

        def test_a():
            if os.environ["RANK"] == "1":
                step = "{SLURM_JOB_ID}.{SLURM_STEP_ID}".format_map(os.environ)
                subprocess.run(["scancel", "--signal=KILL", step])
                time.sleep(600)
        """,
    )
    result = project.pytest(*CPU, "--nodes", 2)
    assert result.outcomes == {"test_a": "errored"}
    assert result.code in (1, 3), result  # 1 if its agent still saw the rank die


def test_every_node_must_have_the_device(project, cluster, gpus):
    project.write("rigrun.toml", "suites.train = { command = ['true'], nodes = 2 }")
    result = project.rigrun("run", "train", "--slurm", "--device", "cuda", env={"NO_GPU_ON": "two"})
    assert result.code == 3, result
    assert "node two: nvidia-smi" in result.output


def test_each_node_keeps_the_gpus_that_slurm_gave_it(project, cluster, gpus):
    show = 'echo "$RANK $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES" >> seen; [ "$RANK" = 0 ]'
    project.write(
        "rigrun.toml", f"suites.train = {{ command = ['sh', '-c', {show!r}], nodes = 2 }}"
    )
    table = "slurm = { partition = 'crowded', queue_timeout = 20 }\n"
    project.write("rigrun.toml", table + project.read("rigrun.toml"))
    # Another job has the second node's first GPU.
    other = ("--nodelist=two", "--gres=gpu:1", "--output=/dev/null", "--wrap=sleep 600")
    job = cluster.ask("sbatch", "--parsable", "--partition=crowded", *other)
    wait_for(lambda: cluster.queue() == ["RUNNING"])

    result = project.rigrun("run", "train", "--slurm", "--device", "cuda")
    cluster.ask("scancel", job)

    assert sorted(project.lines("seen")) == ["0 one 0", "1 two 1"]
    assert result.code == 1, result
    assert result.case("train").message == "rank 1: exited with status 1"


def test_torch_ranks_meet_across_nodes_with_or_without_torchrun(project, cluster, torch_python):
    project.write(
        "test_sum.py",
        """
        import os, torch, torch.distributed as dist

        def test_sum():
            dist.init_process_group("gloo")
            total = torch.tensor(len(os.environ["SLURMD_NODENAME"]) + dist.get_rank())
            dist.all_reduce(total)
            dist.destroy_process_group()
            assert total == 7
            print("summed on", os.environ["SLURMD_NODENAME"], file=open("sums", "a"), flush=True)

        if __name__ == "__main__":
            test_sum()
        """,
    )
    project.write(
        "rigrun.toml",
        """
        suites.unit = { pytest = [], nodes = 2 }
        suites.train = { command = ["torchrun", "test_sum.py"], nodes = 2 }
        """,
    )
    result = project.rigrun("run", "unit,train", *CPU, "--interpreter", torch_python)
    assert (result.code, result.counts["passed"]) == (0, 2), result
    assert sorted(project.lines("sums")) == ["summed on one"] * 2 + ["summed on two"] * 2
