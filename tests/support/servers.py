"""A private podman, the docker client in front of it, and an S3 server, all on this machine."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
from obstore.store import S3Store

from support import kit, standins
from support.harness import SCRIPTS, need, wait_for

IMAGE = "localhost/rigrun-test:1"


@pytest.fixture
def only_our_servers(project):
    """No proxy of the machine's may lead a test elsewhere. `Project` drops the credentials."""
    for name in [name for name in project.env if "proxy" in name.lower()]:
        del project.env[name]
    project.env["TMPDIR"] = str(project.bin)
    # Nor may a login in the home folder, Azure's CLI, or a cloud's metadata service.
    files = ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "CLOUDSDK_CONFIG")
    project.env |= {name: str(project.bin / name.lower()) for name in files}
    standins.script(project, "az", "echo \"Please run 'az login' to setup account.\" >&2; exit 1")
    with socket.socket() as closed:  # Bound and not listening, so it refuses.
        closed.bind(("127.0.0.1", 0))
        project.env |= metadata_at(f"http://127.0.0.1:{closed.getsockname()[1]}")
        yield


def metadata_at(url):
    """The variables that move each cloud's metadata service, for obstore and the vendors' SDKs."""
    aws = ("AWS_METADATA_ENDPOINT", "AWS_EC2_METADATA_SERVICE_ENDPOINT")
    google = ("GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP")
    hosts = dict.fromkeys(google, url.removeprefix("http://"))
    return dict.fromkeys((*aws, "AZURE_MSI_ENDPOINT", "IDENTITY_ENDPOINT"), url) | hosts


@contextmanager
def _running(argv, **options):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(argv, **quiet, **options) as process:
        try:
            yield
        finally:
            process.kill()


@dataclass
class Podman:
    env: dict
    folder: Path

    def __call__(self, *args):
        done = subprocess.run(
            ["podman", *args], env=os.environ | self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def names(self):
        return sorted(self("ps", "--all", "--format={{.Names}}").split())

    def image(self, *entrypoint, shell_form=False):
        """The name of a new image, which is the usual one with this ENTRYPOINT."""
        name = f"localhost/rigrun-test:{uuid.uuid4().hex}"
        words = " ".join(entrypoint) if shell_form else json.dumps(entrypoint)
        changes = (f"--change=ENV PATH={SCRIPTS}:/usr/bin", f"--change=ENTRYPOINT {words}")
        self("import", *changes, f"{self.folder}/image.tar", name)
        return name

    def table(self, *lines, image=IMAGE):
        """A container table for the pipeline `job`. The image is empty, so it borrows Python."""
        shared = {"/usr", sys.prefix, sys.base_prefix}
        mounts = json.dumps([f"{path}:{path}:ro" for path in shared])
        own = [f'image = "{image}"', 'pull = "never"', 'network = "none"', f"mounts = {mounts}"]
        return "\n".join(["\n[pipelines.job.container]", *own, *lines])


@pytest.fixture(scope="session")
def _podman():
    need(shutil.which("podman") and shutil.which("runc") and not os.geteuid(), "podman, as root")
    folder = Path(tempfile.mkdtemp(prefix="podman-"))  # Sockets and the run root need short paths.
    (folder / "containers.conf").write_text(
        '[containers]\ndefault_ulimits = ["nofile=4096:4096", "nproc=4096:4096"]\n'
        '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "file"\n'
        f'exit_command_delay = 1\ntmp_dir = "{folder}/tmp"\nlock_type = "file"\n'
        f'[network]\nnetwork_config_dir = "{folder}/networks"\n'
    )
    (folder / "storage.conf").write_text(
        f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/root"\nrunroot = "{folder}/run"\n'
    )
    links = {name: tarfile.TarInfo(name) for name in ("bin", "lib", "lib64", "sbin")}
    for name, link in links.items():
        link.type, link.linkname = tarfile.SYMTYPE, f"usr/{name}"
    tmp = tarfile.TarInfo("tmp")
    tmp.type, tmp.mode = tarfile.DIRTYPE, 0o1777
    (folder / "image.tar").write_bytes(kit.tar({**links, "tmp": tmp, "in-image": "yes"}))
    env = {
        "CONTAINERS_CONF": f"{folder}/containers.conf",
        "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf",
        "DOCKER_HOST": f"unix://{folder}/socket",
    }
    podman = Podman(env, folder)
    podman("import", f"--change=ENV PATH={SCRIPTS}:/usr/bin", f"{folder}/image.tar", IMAGE)
    service = ["podman", "system", "service", "--time=0", env["DOCKER_HOST"]]
    with _running(service, env=os.environ | env):
        wait_for((folder / "socket").exists)
        yield podman
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def podman(_podman, project, only_our_servers):
    project.env |= _podman.env | {"RIGRUN_ENGINE": "podman"}
    yield _podman
    _podman("rm", "--all", "--force", "--time=0")


@pytest.fixture
def docker(podman, project):
    """The real client. No Docker engine is needed, since podman answers it."""
    need(shutil.which("docker"), "the docker client")
    project.env["RIGRUN_ENGINE"] = "docker"
    return podman


@pytest.fixture(params=["podman", "docker"])
def engine(request):
    return request.getfixturevalue(request.param)


@dataclass
class Bucket:
    env: dict
    store: S3Store

    def read(self, prefix):
        """Contents by key."""
        paths = [entry["path"] for entry in self.store.list(prefix).collect()]
        return {p.removeprefix(f"{prefix}/"): bytes(self.store.get(p).bytes()) for p in paths}


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in sockets]
    for listener in sockets:
        listener.close()
    return ports


@contextmanager
def s3_server(folder):
    """SeaweedFS, which checks each request's signature. Its bucket is `logs`."""
    key, secret = "tester", "a-secret-of-the-store"
    keys = [{"accessKey": key, "secretKey": secret}]
    identity = {"name": key, "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    parts = ("master", "volume", "filer", "s3")
    names = [f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")]
    ports = dict(zip(names, _free_ports(len(names)), strict=True))
    argv = [kit.tool("weed"), "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"]
    argv += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=64"]
    argv += ["-master.peers=none", "-master.telemetry=false"]
    argv += ["-s3.port.iceberg=0", "-volume.max=20"]
    argv += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    store = S3Store(
        "logs",
        endpoint=endpoint,
        access_key_id=key,
        secret_access_key=secret,
        client_options={"allow_http": True},
        retry_config={"max_retries": 0},
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ready():
        bucket = f"http://127.0.0.1:{ports['filer.port']}/buckets/logs/ready"
        try:
            direct.open(urllib.request.Request(bucket, b"x", method="PUT"), timeout=10).close()
            return store.put("ready", b"x")
        except Exception:  # The server's four parts come up one after another.
            return False

    with _running(argv, cwd=folder):
        wait_for(ready)
        credentials = {"AWS_ACCESS_KEY_ID": key, "AWS_SECRET_ACCESS_KEY": secret}
        yield Bucket(credentials | {"AWS_ENDPOINT_URL": endpoint}, store)


@pytest.fixture(scope="session")
def _bucket(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as bucket:
        yield bucket


@pytest.fixture
def bucket(_bucket, project, only_our_servers):
    project.env |= _bucket.env
    return _bucket
