"""A real Slurm of two nodes on loopback, each with two stand-in GPUs. A third is down."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from support.harness import need, wait_for

PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
NODES = ("one", "two")

SETTINGS = """
ClusterName=rigrun
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthInfo=socket={base}/munge.socket
StateSaveLocation={base}/state
SlurmdSpoolDir={base}/spool-%n
SlurmctldPidFile={base}/slurmctld.pid
SlurmdPidFile={base}/slurmd-%n.pid
SlurmctldLogFile={base}/slurmctld.log
SlurmdLogFile={base}/slurmd-%n.log
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
KillWait=5
GresTypes=gpu
NodeName=one NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=2 Gres=gpu:2
NodeName=two NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=2 Gres=gpu:2
NodeName=large NodeHostname=127.0.0.1 Port={ports[3]} CPUs=64 Gres=gpu:h100:8 State=DOWN
PartitionName=large Nodes=large
PartitionName=generous Nodes=large DefCpuPerGPU=6
PartitionName=main Nodes=one,two Default=YES OverSubscribe=EXCLUSIVE
PartitionName=crowded Nodes=one,two
PartitionName=closed Nodes=one,two State=DOWN
"""


@dataclass(frozen=True)
class Cluster:
    env: dict[str, str]

    def ask(self, *argv):
        done = subprocess.run(argv, env=os.environ | self.env, capture_output=True, text=True)
        return done.stdout.strip()

    def queue(self):
        """The states of the jobs that have not ended."""
        return self.ask("squeue", "--noheader", "--array", "--format=%T").split()

    def clear(self):
        """A job would outlive the daemons."""
        self.ask("scancel", f"--user={getpass.getuser()}")
        wait_for(lambda: not self.queue(), 30)


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for each in sockets:
            each.bind(("127.0.0.1", 0))
        return [each.getsockname()[1] for each in sockets]


@contextmanager
def _daemon(base, env, name, *args):
    with (base / f"{name}.out").open("a") as log:
        argv = [shutil.which(name, path=PATH), *args]
        process = subprocess.Popen(argv, env=os.environ | env, stdout=log, stderr=log)
    try:
        yield
    finally:
        process.terminate()
        try:
            process.wait(15)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def running():
    programs = ("munged", "slurmctld", "slurmd", "sbatch")
    need(all(shutil.which(name, path=PATH) for name in programs), "Slurm and munge")
    need(os.geteuid() == 0, "root, to run slurmd")
    with ExitStack() as stack:
        # Not under pytest's folder, whose path is too long for a socket.
        base = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm-")))
        for name in ("state", *(f"spool-{node}" for node in NODES)):
            (base / name).mkdir()
        key = base / "munge.key"
        key.write_bytes(os.urandom(128))
        key.chmod(0o600)
        host, ports = socket.gethostname().partition(".")[0], _free_ports(4)
        settings = SETTINGS.format(base=base, host=host, ports=ports, user=getpass.getuser())
        (base / "slurm.conf").write_text(settings)
        (base / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
        cluster = Cluster({"SLURM_CONF": str(base / "slurm.conf")})

        places = {"key-file": key, "socket": base / "munge.socket"}
        places |= {f"{kind}-file": base / f"munge.{kind}" for kind in ("pid", "seed")}
        munge = ["--foreground", "--force", *(f"--{k}={v}" for k, v in places.items())]
        stack.enter_context(_daemon(base, cluster.env, "munged", *munge))
        wait_for(places["socket"].exists)
        stack.enter_context(_daemon(base, cluster.env, "slurmctld", "-D"))
        for node in NODES:
            stack.enter_context(_daemon(base, cluster.env, "slurmd", "-D", "-N", node))
        wait_for(lambda: cluster.ask("sinfo", "-h", "-N", "-p", "main", "-o", "%T") == "idle\nidle")
        stack.callback(cluster.clear)
        yield cluster


CPU = ("--slurm", "--device", "cpu")
# It shows four cards, of which Slurm's mask leaves those that the job was given.
NVIDIA_SMI = """
    #!/bin/sh
    [ "$SLURMD_NODENAME" = "$NO_GPU_ON" ] && echo "No devices were found" && exit 6
    for n in 0 1 2 3; do
        uuid=GPU-$SLURMD_NODENAME-$n
        [ "$1" = -L ] && echo "GPU $n: Stand-in (UUID: $uuid)" && continue
        echo "$n, $uuid, Stand-in, 16000, 0, 1.0"
    done
"""


@pytest.fixture(scope="session")
def daemons():
    with running() as cluster:
        yield cluster


@pytest.fixture
def cluster(daemons, project):
    """A test fails if it leaves a job behind."""
    project.env |= daemons.env | {"GLOO_SOCKET_IFNAME": "lo"}
    yield daemons
    try:
        wait_for(lambda: not daemons.queue(), 30)
    finally:
        daemons.clear()


@pytest.fixture
def gpus(project):
    project.write("../bin/nvidia-smi", NVIDIA_SMI, executable=True)
