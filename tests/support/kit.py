"""What the pipeline tests share: tiny suites, git repositories and a web server."""

import io
import json
import shutil
import subprocess
import tarfile
import textwrap
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.harness import ROOT, need

SUITES = """
[suites.good]
command = ["python", "-c", "print('fine')"]
expect = "fine"

[suites.bad]
command = ["python", "-c", "raise SystemExit(1)"]

[suites.slow]
command = ["python", "-c", "import time; open('started', 'w'); time.sleep(600)"]

[suites.env]
command = ["python", "-c", "import json, os; print(json.dumps(dict(os.environ)), file=open('seen', 'a'))"]
"""  # noqa: E501
HOSTILE = "$(touch pwned) `touch pwned`; touch pwned '\" {out} %0A\n::error::x"


def configure(project, pipeline, top=""):
    """The pipeline `job`, beside the suites good, bad, slow and env."""
    text = f"{textwrap.dedent(top)}\n{SUITES}\n[pipelines.job]\n{textwrap.dedent(pipeline)}"
    project.write("rigrun.toml", text)


def job(project, *args, **options):
    return project.rigrun("ci.job", *args, **options)


def start(project, *args, out="out", **options):
    return project.start("rigrun", "ci.job", "--out", out, *args, out=out, **options)


def task(project, name, *args, **options):
    return project.run("rigrun", f"container.{name}", *args, **options)


def seen(project):
    """The environment of each run of the suite `env`."""
    return [json.loads(line) for line in project.lines("seen")]


def verdicts(result):
    return {cell["header"]["suite"]: cell["verdict"] for cell in result.summary["cells"]}


def github(project, event="pull_request", **request):
    """GitHub's environment for a pull request."""
    request["labels"] = [{"name": name} for name in request.get("labels", ())]
    payload = {"pull_request": {"number": 7, **request}, "repository": {"fork": "fork" in request}}
    path = project.bin / "event.json"
    path.write_text(json.dumps(payload))
    return {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_NAME": event, "GITHUB_EVENT_PATH": str(path)}


def git(folder, *args):
    identity = ("-c", "user.name=t", "-c", "user.email=t@localhost", "-c", "commit.gpgsign=false")
    argv = ["git", *identity, *args]
    return subprocess.run(argv, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(folder, files):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "-q")
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    git(folder, "add", "--", *files)
    git(folder, "commit", "-q", "-m", "change")
    return git(folder, "rev-parse", "HEAD").strip()


def tar(files, mode="w"):
    """An archive of texts by their names. A `TarInfo` among the values goes in as it is."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, content in files.items():
            if isinstance(content, tarfile.TarInfo):
                archive.addfile(content)
            else:
                info = tarfile.TarInfo(name)
                info.size = len(content.encode())
                archive.addfile(info, io.BytesIO(content.encode()))
    return buffer.getvalue()


def tool(name):
    """A program that `.ci/install` takes from conda-forge."""
    return need(shutil.which(name) or shutil.which(name, path=ROOT / ".nox/tools/bin"), name)


@contextmanager
def serve(answer, tls=None):
    """A server on loopback. `answer(request, body)` gives a status, headers and bytes."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, data = answer(self, body)
            self.send_response(status)
            for name, value in ({"Content-Length": len(data)} | headers).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        do_PUT = do_POST = do_GET

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serve_files(files, tls=None):
    def answer(request, _):
        found = files.get(request.path.lstrip("/"))
        return (404, {}, b"") if found is None else (200, {}, found)

    return serve(answer, tls)


def sysctl(project):
    """Stand-ins for sysctl and sudo that keep one setting in a file, which is returned."""
    state = project.bin / "setting"
    state.write_text("1\n")
    body = f'if [ "$1" = -n ]; then cat {state}; else echo "${{2#*=}}" >{state}; fi'
    for name, script in (("sysctl", body), ("sudo", 'shift; exec "$@"')):
        (project.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (project.bin / name).chmod(0o755)
    return state
