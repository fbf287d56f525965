"""Each kind of set-up step, against real servers, archives and repositories."""

import ensurepip
import hashlib
import io
import shutil
import signal
import ssl
import subprocess
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pytest

from support import kit, standins
from support.harness import need, wait_for
from support.kit import commit, configure, job, seen, serve, serve_files, start, tar


def set_up(project, *steps, suite="good", args=(), **options):
    configure(project, f'suites = ["{suite}"]\nsetup = [{", ".join(steps)}]')
    return job(project, *args, **options)


def planned(result):
    """The set-up steps that a dry run shows."""
    return [line.split(None, 1)[1] for line in result.output.splitlines() if "  set-up " in line]


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_a_download_survives_an_error_and_a_cut_transfer_and_keeps_its_password(project):
    data, logins = b"weights" * 100, []
    answers = [(503, {}, b""), (200, {"Content-Length": len(data)}, data[:9]), (200, {}, data)]

    def answer(request, _):
        logins.append(request.headers["Authorization"])
        return answers.pop(0)

    with serve(answer) as url:
        url = url.replace("//", "//me:hunter2hunter2@")
        digest = hashlib.sha256(data).hexdigest()
        result = set_up(project, f'{{ download = "{url}/w", to = "a/w", sha256 = "{digest}" }}')
    assert (result.code, (project.path / "a/w").read_bytes()) == (0, data), result
    assert logins == ["Basic bWU6aHVudGVyMmh1bnRlcjI="] * 3
    assert "hunter2" not in result.output


def test_archives_are_unpacked_whatever_they_are_called(project):
    need(shutil.which("zstd"), "zstd")
    zstd = subprocess.run(["zstd"], input=tar({"c": "zstd"}), capture_output=True, check=True)
    files = {"1": tar({"a": "gzip"}, "w:gz"), "2": zipped({"b": "zip"}), "3.tar.gz": zstd.stdout}
    with serve_files(files) as url:
        steps = [f'{{ download = "{url}/{name}", to = "x", unpack = true }}' for name in files]
        result = set_up(project, *steps)
    assert result.code == 0, result
    assert [project.read(f"x/{name}") for name in "abc"] == ["gzip", "zip", "zstd"]


def link_out():
    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, ".."
    return tar({"link": link, "link/escaped": "x"})


@pytest.mark.parametrize(
    ("data", "keys", "message"),
    [
        (None, "", "404"),
        (b"other", f', sha256 = "{"0" * 64}"', "was expected"),
        (tar({"../escaped": "x"}), ", unpack = true", "outside the destination"),
        (link_out(), ", unpack = true", "outside the destination"),
        (zipped({"../escaped": "x"}), ", unpack = true", "outside the destination"),
    ],
    ids=["missing", "checksum", "tar", "link", "zip"],
)
def test_a_bad_download_fails_at_once_and_leaves_nothing(project, data, keys, message):
    with serve_files({"f": data}) as url:
        result = set_up(project, f'{{ download = "{url}/f", to = "x"{keys} }}')
    assert (result.code, message in result.output) == (3, True), result
    assert "try 2" not in result.output
    assert not (project.path / "escaped").exists()
    assert not (project.path / "x").is_file()


def test_a_download_checks_the_servers_certificate(project):
    need(shutil.which("openssl"), "openssl")
    key, certificate = project.bin / "key.pem", project.bin / "certificate.pem"
    request = "req -x509 -nodes -newkey rsa:2048 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    argv = ["openssl", *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(argv, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with serve_files({"f": b"data"}, tls) as url:
        step = f'{{ download = "{url}/f", to = "f" }}'
        refused = set_up(project, step)
        assert (refused.code, "CERTIFICATE_VERIFY_FAILED" in refused.output) == (3, True), refused
        assert set_up(project, step, env={"SSL_CERT_FILE": str(certificate)}).code == 0


def test_a_checkout_is_its_pin_and_its_picks_and_a_conflict_fails(project, tmp_path):
    origin = tmp_path / "origin"
    pin = commit(origin, {"a": "1"})
    commit(origin, {"a": "2", "unwanted": ""})
    pick, conflict = commit(origin, {"b": "fix"}), commit(origin, {"a": "3"})
    step = f'{{ git = "{origin}", to = "dep", pin = "{pin[:10]}", cherry_pick = ["%s"] }}'
    failed = set_up(project, step % conflict)
    assert (failed.code, "git cherry-pick failed" in failed.output) == (3, True), failed
    result = set_up(project, step % pick)
    assert result.code == 0, result
    assert {p.name: p.read_text() for p in project.path.glob("dep/[!.]*")} == {"a": "1", "b": "fix"}


def test_a_checkout_does_not_overwrite_the_users_own_folder(project):
    project.write("dep/work.py", "mine")
    result = set_up(project, '{ git = "/nowhere", to = "dep", pin = "main" }')
    assert (result.code, project.read("dep/work.py")) == (3, "mine"), result


def test_pip_installs_from_the_given_index_alone_into_the_sourced_environment(project):
    def wheel(version):
        info = f"demo-{version}.dist-info"
        return zipped(
            {
                "demo.py": f"version = {version}",
                f"{info}/METADATA": f"Metadata-Version: 2.1\nName: demo\nVersion: {version}\n",
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
                f"{info}/RECORD": "",
            }
        )

    for index, version in (("chosen", 1), ("extra", 2)):
        name = f"demo-{version}-py3-none-any.whl"
        page = project.write(f"{index}/demo/index.html", f'<a href="{name}">{name}</a>')
        page.with_name(name).write_bytes(wheel(version))
    venv.create(project.path / "env", symlinks=True)
    # Running pip from its wheel saves the seconds that installing it takes.
    (pip,) = need([*Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl")], "pip's wheel")
    (packages,) = project.path.glob("env/lib/*/site-packages")
    (packages / "pip.pth").write_text(str(pip))
    result = set_up(
        project,
        '{ source = "env/bin/activate" }',
        '{ pip = ["demo"], index = "file://{root}/chosen" }',
        '{ run = ["python", "-c", "import demo; assert demo.version == 1"] }',
        env={"PIP_EXTRA_INDEX_URL": (project.path / "extra").as_uri()},
    )
    assert result.code == 0, result
    assert result.summary["cells"][0]["header"]["interpreter"] == f"{project.path}/env/bin/python"


def test_a_sourced_script_and_conda_set_and_unset_variables_for_the_tests(project):
    project.write(
        "vars.sh", 'false\nexport LINES_="a\nb" ARG=$1 NEW_TOKEN=from-a-script\nunset OLD'
    )
    hook = f"conda() {{ export CONDA_PREFIX={sys.prefix} CONDA_DEFAULT_ENV=\\$2; }}"
    standins.script(project, "conda", f'echo "{hook}"')
    steps = '{ source = ["vars.sh", "intel64"] }', '{ conda = "te" }', '{ run = "echo $NEW_TOKEN" }'
    result = set_up(project, *steps, suite="env", env={"OLD": "1"})
    assert result.code == 0, result
    (env,) = seen(project)
    names = ("LINES_", "ARG", "OLD", "CONDA_DEFAULT_ENV")
    assert [env.get(name) for name in names] == ["a\nb", "intel64", None, "te"]
    assert "from-a-script" not in result.output + project.read("out/logs/set-up-run.log")


def test_source_reads_the_projects_file_and_not_one_on_path(project):
    project.write("activate", "export FROM=project")
    (project.bin / "activate").write_text("export FROM=path")
    assert set_up(project, '{ source = "activate" }', suite="env").code == 0
    assert seen(project)[0]["FROM"] == "project"


@pytest.mark.parametrize(
    ("end", "code"), [("", 0), ("trap true EXIT", 0), ("false", 3), ("exit", 3)]
)
def test_a_secret_that_a_script_exports_is_masked_in_its_own_trace(project, end, code):
    project.write("first.sh", "true")
    project.write("login.sh", f"set -x\nexport NEW_TOKEN=from-a-script\n{end}")
    result = set_up(project, '{ source = "first.sh" }', '{ source = "login.sh" }')
    assert (result.code, "export NEW_TOKEN=***" in result.output) == (code, True), result
    written = [path.read_text() for path in result.out.rglob("*") if path.is_file()]
    assert not any("from-a-script" in text for text in [result.output, *written])


def test_a_login_is_masked_wherever_a_step_has_it(project):
    steps = (
        '{ pip = ["--index-url", "https://ci:hunter2hunter2@host.invalid/simple", "foo"] }',
        '{ git = "https://ghp_0123456789abcdef@host.invalid/r.git", to = "r", pin = "x" }',
        '{ git = "https://ghp_xxx@host.invalid/r.git", to = "r", pin = "x" }',
        '{ run = "echo ftp://me:pw@host.invalid ssh://git@host.invalid" }',
        '{ run = ["true"], env = { PGPASSWORD = "of-the-database" } }',
    )
    result = set_up(project, *steps, args=["--dry-run"])
    assert planned(result) == [
        "pip --index-url https://ci:***@host.invalid/simple foo",
        "git https://***@host.invalid/r.git pin x to r",
        "git https://***/r.git pin x to r",
        "run echo ftp://*** ssh://git@host.invalid",
        "run true with PGPASSWORD=***",
    ]


def test_an_empty_input_drops_a_pip_step_only_if_nothing_else_is_asked_for(project):
    left_out = "a pip step is left out, because its input is empty"
    plans = {
        '"--pre", "-c", "pins.txt", "{extra}"': left_out,
        '"-r", "{extra}"': left_out,
        '"-r", "missing.txt", "{extra}"': "pip -r missing.txt",
        '"-c", "{extra}", "foo"': "pip foo",
    }
    steps = [f"{{ pip = [{words}] }}" for words in plans]

    def run(steps, *args):
        configure(project, f'suites = ["good"]\ninputs.extra = {{}}\nsetup = [{", ".join(steps)}]')
        return job(project, *args, env={"PIP_NO_INDEX": "1"})

    assert planned(run(steps, "--dry-run")) == list(plans.values())
    dropped, kept = run(steps[:2]), run(steps[2:])
    assert (dropped.code, left_out in dropped.output) == (0, True), dropped
    assert (kept.code, "pip -r missing.txt" in kept.output) == (3, True), kept


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('{ require = ["sh", "mpicxxx", "lib/*.so"] }', "missing: mpicxxx, lib/*.so"),
        ('{ source = "absent.sh" }', "No such file"),
        ('{ run = ["absent"] }', "cannot start absent"),
    ],
)
def test_a_missing_prerequisite_is_named(project, step, message):
    result = set_up(project, step)
    assert result.code == 3, result
    assert message in result.summary["problems"][0]["text"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_host_setting_is_restored_however_the_run_is_ended(project, number):
    setting = kit.sysctl(project)
    configure(project, 'suites = ["slow"]\nsetup = [{ sysctl = { "kernel.x" = 0 } }]')
    running = start(project)
    wait_for((project.path / "started").exists)
    assert setting.read_text() == "0\n"
    running.process.send_signal(number)
    running.finish()
    wait_for(lambda: setting.read_text() == "1\n")
