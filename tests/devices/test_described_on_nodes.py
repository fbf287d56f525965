"""A described vendor on a real Slurm, whose other node does not read the configuration."""


def test_each_node_runs_the_list_program(project, cluster):
    project.write(
        "rigrun.toml",
        """
        suites.train = { command = ["true"], nodes = 2 }
        devices.npu = { list = ["./list"], mask = "NPUS" }
        """,
    )
    project.write("list", '#!/bin/sh\n[ "$SLURMD_NODENAME" = one ] && echo 0', executable=True)
    result = project.rigrun("run", "train", "--slurm", "--device", "npu")
    assert result.code == 3, result
    assert "node two: devices.npu.list: " in result.output
