"""Which build of torch a cell gets, and what comes with it. Tiny wheels stand in for the builds."""

import json
import re
import shutil
import ssl
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from rigrun.base.errors import UsageError
from rigrun.envs.torch import could_be
from support import standins
from support.harness import need
from support.wheels import build, configure, installed, publish, wheel, with_sessions


@pytest.fixture
def project(project, tmp_path):
    publish(tmp_path / "default", "torchvision", "0.24.1", "torch==2.9.1")
    publish(tmp_path / "default", "timm", "1.0", "torchvision")
    return with_sessions(project, tmp_path)


def run(project, *flags, device="cpu", **options):
    return project.rigrun("run", "own", "--device", device, *flags, **options)


def packages(project, result):
    assert result.code == 0, result
    return installed(json.loads(project.read("seen"))[0])


def test_torchs_index_serves_torch_and_its_companions_and_nothing_else(project, tmp_path):
    default, own = tmp_path / "default", tmp_path / "own"
    publish(own, "torch", "2.9.1+cu128", "sympy", "triton")
    publish(own, "torchvision", "0.24.1+cu128", "torch==2.9.1")
    for name, there, here in [
        ("requests", "2.28.1", "2.32.5"),
        ("sympy", "99", "1.14"),
        ("triton", "3.5.0+git1", "3.6.0"),
    ]:
        publish(own, name, there)
        publish(default, name, here)
    configure(project, "requires = ['requests>=2.32.2', 'timm']")
    assert packages(project, run(project, "--torch-index", own.as_uri())) == {
        "torch": "2.9.1+cu128",
        "torchvision": "0.24.1+cu128",
        "triton": "3.5.0+git1",
        "requests": "2.32.5",
        "sympy": "1.14",
        "timm": "1.0",
    }


def test_only_torch_and_its_companions_are_nightlies(project, tmp_path):
    nightly = "2.10.0.dev20260101"
    publish(tmp_path / "own", "torch", nightly, "sympy")
    own = publish(tmp_path / "own", "torchvision", "0.25.0.dev20260101", f"torch=={nightly}")
    for name in ("sympy", "timm"):
        publish(tmp_path / "default", name, "2.0rc1")
    publish(tmp_path / "default", "sympy", "1.0")
    configure(project, "requires = ['timm']")
    found = build(project, torch="nightly", torch_index=own)[0]
    versions = [found[name] for name in ("torch", "torchvision", "sympy", "timm")]
    assert versions == [nightly, "0.25.0.dev20260101", "1.0", "1.0"]


def test_a_runtime_that_only_a_vendors_index_has_comes_from_there(project, tmp_path):
    publish(tmp_path / "own", "torch", "2.9.1+acme", "runtime")
    own = publish(tmp_path / "own", "runtime", "7.0")
    assert build(project, torch_index=own)[0]["runtime"] == "7.0"


@pytest.mark.parametrize("flag", ["torch", "torch_index"])
def test_a_torchvision_of_another_build_is_refused(project, tmp_path, flag):
    own = publish(tmp_path / "own", "torch", "2.9.1+cpu")
    configure(project, "requires = ['timm']")
    with pytest.raises(UsageError, match=r"torchvision .* build"):
        build(project, **{flag: str(wheel(tmp_path, "2.9.1+cpu")) if flag == "torch" else own})


@pytest.mark.parametrize(
    ("requirement", "version"),
    [("torch<2.9.1", "2.9.0"), ("timm", "2.9.1"), ("torch", "2.9.1+cpu")],
)
def test_a_cpu_wheel_at_hand_gives_way_to_what_the_project_needs(
    project, tmp_path, requirement, version
):
    project.env["PIP_FIND_LINKS"] = str(wheel(tmp_path / "links", "2.9.1+cpu").parent)
    configure(project, f"requires = ['{requirement}']")
    assert build(project)[0]["torch"] == version


def test_each_cell_of_a_torch_axis_has_its_own_build_and_that_builds_abi(project):
    configure(project, "matrix = { torch = ['2.5', 'latest'] }")
    project.write("rigrun.toml", project.read("rigrun.toml") + "\n[torch]\nbuild = '2.9.0'")
    result = run(project)
    headers = [cell["header"] for cell in result.summary["cells"]]
    assert [(header["torch"], header["abi"]) for header in headers] == [("2.5.1", 0), ("2.9.1", 1)]


def test_an_installed_torch_serves_only_the_cells_that_it_satisfies(project):
    standins.torch(project)  # 2.11.0
    project.write("rigrun.toml", "[suites.own]\ncommand = ['true']\nmatrix.torch = ['2.11', '2.9']")
    fitting = run(project, "--axis", "torch=2.11")
    assert (fitting.code, "building" in fitting.output) == (0, False), fitting
    other = run(project, "--axis", "torch=2.9", "--interpreter", "python")
    assert (other.code, "this cell is for torch 2.9, but" in other.output) == (3, True), other
    assert "managed, with torch==2.9.*" in run(project, "--axis", "torch=2.9", "--dry-run").output


@pytest.mark.parametrize(
    ("asked", "version", "passes"),
    [
        ("2.11", "2.11.0a0+git1.nv26", True),
        ("2.1", "2.11.0", False),
        (">=2.4,<2.6", "2.5.1+cpu", True),
        ("2.11", "unknown", False),
        ("latest", "2.5.1", True),
        ("nightly", "2.12.0.dev20260101+cu130", True),
        ("nightly", "2.11.0", False),
        ("https://wheels.example/torch-2.11.0%2Bcpu-cp311-none-any.whl", "2.11.0+cpu", True),
        ("dist/torch-2.11.0+cpu-cp311-none-any.whl", "2.11.0+cu130", False),
        ("https://wheels.example/simple", "2.11.0", False),
    ],
)
def test_what_a_torch_that_rigrun_did_not_install_passes_for(asked, version, passes):
    assert could_be(asked, version) == passes


class _Proxy(SimpleHTTPRequestHandler):
    """Answers for every host from one folder, and forwards nothing."""

    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        with self.server.tls.wrap_socket(self.connection, server_side=True) as inner:
            _Proxy(inner, self.client_address, self.server, directory=self.directory)

    def log_message(self, *_):
        pass


@pytest.fixture
def pytorchs_indexes(project, tmp_path):
    """The folder that uv takes for them. Their address is built into uv, so this is a proxy."""
    from uv import find_uv_bin

    need(shutil.which("openssl"), "openssl")
    host = re.search(rb"https://([\w.]+)/whl/cu130", Path(find_uv_bin()).read_bytes())[1].decode()
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    argv = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    argv += f" -addext subjectAltName=DNS:{host} -addext basicConstraints=CA:FALSE"
    subprocess.run([*argv.split(), "-keyout", key, "-out", certificate], check=True)
    handler = partial(_Proxy, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(certificate, key)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        project.env = {k: v for k, v in project.env.items() if not k.lower().endswith("_proxy")}
        project.env["ALL_PROXY"] = f"http://127.0.0.1:{server.server_port}"
        project.env["SSL_CERT_FILE"] = str(certificate)
        yield tmp_path / "site/whl"
        server.shutdown()


def test_the_driver_chooses_the_cuda_build(project, tmp_path, pytorchs_indexes):
    publish(pytorchs_indexes / "cu130", "torch", "2.9.1+cu130", cuda="13.0")
    publish(pytorchs_indexes / "cu128", "torch", "2.9.1+cu128", cuda="12.8")
    publish(tmp_path / "default", "torch", "2.10.0", cuda="13.0")
    standins.nvidia(project, 1)
    answers = (project.bin / "nvidia-smi").read_text()
    for driver, version in (("580.65.06", "2.9.1+cu130"), ("550.54.15", "2.9.1+cu128")):
        standins.script(project, "nvidia-smi", answers.replace("580.1", driver))
        assert packages(project, run(project, "--torch", "2.9", device="cuda"))["torch"] == version
    elsewhere = run(project, "--torch", "2.10", device="cuda")
    assert packages(project, elsewhere)["torch"] == "2.10.0"
    assert "no build of torch for this driver" in elsewhere.output
