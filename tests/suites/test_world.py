"""The `world` fixture, with which the bundled suites' ranks join one another."""

from support.harness import ROOT


def test_no_rank_goes_on_while_another_is_still_connecting(project, torch_python):
    project.write(
        "test_a.py",
        """
        import os, pathlib, time, pytest, torch.distributed as dist
        from common.ranks import world

        connect, connected = dist.init_process_group, pathlib.Path("connected")
        def connect_slowly(*args, **options):
            connect(*args, **options)
            if os.environ["RANK"] == "1":
                time.sleep(0.5)
                connected.touch()
        dist.init_process_group = connect_slowly

        @pytest.mark.ranks(2)
        def test_without_a_collective(world):
            assert connected.exists()
        """,
    )
    project.env["PYTHONPATH"] = str(ROOT / "suites")
    result = project.pytest("--device", "cpu", "--interpreter", torch_python)
    assert (result.code, result.counts["passed"]) == (0, 1), result
