"""Download a file, or check a repository out. A program of its own, so that it can be killed.

Its orders are in the variable RIGRUN_FETCH, since a URL may hold a password. It exits with
EX_TEMPFAIL if another try could help.
"""

import base64
import hashlib
import http.client
import json
import os
import shutil
import ssl
import subprocess
import sys
import tarfile
import tempfile
import urllib.error
import urllib.parse
import urllib.request
import zipfile
from pathlib import Path
from typing import IO, NoReturn

_CHUNK = 1 << 20
_STALL_SECONDS = 60
# pzstd opens its files with a frame that decoders skip.
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")


def fail(message: str, *, retry: bool = False) -> NoReturn:
    print(message, flush=True)
    sys.exit(os.EX_TEMPFAIL if retry else 1)


def download(url: str, to: Path, sha256: str | None, unpack: bool) -> None:
    folder = to if unpack else to.parent
    folder.mkdir(parents=True, exist_ok=True)
    # A file without a name leaves nothing behind, however this ends.
    with tempfile.TemporaryFile(dir=folder) as file:
        digest = _receive(url, file)
        if sha256 and digest != sha256.lower():
            fail(f"its SHA-256 is {digest}, and {sha256} was expected")
        print(f"received {file.tell():,} bytes, SHA-256 {digest}", flush=True)
        file.seek(0)
        if unpack:
            _unpack(file, to)
        else:
            with to.open("wb") as target:
                shutil.copyfileobj(file, target, _CHUNK)


class _KeepTls(urllib.request.HTTPRedirectHandler):
    """Refuses a redirect from https to anything else."""

    def redirect_request(self, req, fp, code, msg, headers, newurl):  # type: ignore[no-untyped-def]
        if req.type == "https" and not newurl.startswith("https:"):
            fail("the server redirects to an address without TLS")
        return super().redirect_request(req, fp, code, msg, headers, newurl)


def _receive(url: str, file: IO[bytes]) -> str:
    parts = urllib.parse.urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    request = urllib.request.Request(parts._replace(netloc=host).geturl() if login else url)
    if login:
        token = base64.b64encode(urllib.parse.unquote_to_bytes(login)).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    digest = hashlib.sha256()
    try:
        with urllib.request.build_opener(_KeepTls).open(request, timeout=_STALL_SECONDS) as answer:
            while chunk := answer.read(_CHUNK):
                digest.update(chunk)
                file.write(chunk)
            promised = answer.headers.get("Content-Length", "")
    except urllib.error.HTTPError as error:
        fail(str(error), retry=error.code >= 500 or error.code in (408, 429))
    except urllib.error.URLError as error:
        lasting = isinstance(error.reason, ssl.SSLCertVerificationError | FileNotFoundError | str)
        fail(str(error.reason), retry=not lasting)
    except (ConnectionError, TimeoutError, ssl.SSLError, http.client.HTTPException) as error:
        fail(f"the transfer broke off: {error!r}", retry=True)
    if promised.isdigit() and file.tell() != int(promised):
        fail(f"the transfer broke off after {file.tell()} of {promised} bytes", retry=True)
    return digest.hexdigest()


def _unpack(file: IO[bytes], to: Path) -> None:
    """The first bytes decide the format: an archive's name is often wrong."""
    head = os.pread(file.fileno(), 4, 0)
    if head.startswith(b"PK"):
        _unzip(file, to)
    elif head in _ZSTD:
        os.lseek(file.fileno(), 0, os.SEEK_SET)
        with subprocess.Popen(["zstd", "-dc"], stdin=file, stdout=subprocess.PIPE) as decoder:
            assert decoder.stdout is not None
            _untar(decoder.stdout, to)
            decoder.stdout.read()
        if decoder.returncode:
            fail("zstd could not decompress the archive")
    else:
        _untar(file, to)


def _untar(stream: IO[bytes], to: Path) -> None:
    if not hasattr(tarfile, "data_filter"):
        fail("this Python cannot unpack safely; run rigrun with 3.10.12, 3.11.4 or later")
    with tarfile.open(fileobj=stream, mode="r:*" if stream.seekable() else "r|") as archive:
        archive.extractall(to, filter="data")


def _unzip(file: IO[bytes], to: Path) -> None:
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            if not (to / name).resolve().is_relative_to(to.resolve()):
                fail(f"{name!r} would be extracted outside the destination")
        for member in archive.infolist():
            path = Path(archive.extract(member, to))
            path.chmod(path.stat().st_mode | (member.external_attr >> 16) & 0o111)


def check_out(url: str, to: Path, pin: str, picks: list[str]) -> None:
    ours = to / ".git" / "rigrun-checkout"
    if to.exists() and any(to.iterdir()) and not ours.exists():
        fail(f"{to} holds files that rigrun did not check out; remove it, or choose another `to`")
    ours.parent.mkdir(parents=True, exist_ok=True)
    ours.touch()
    settings = {
        "remote.origin.url": str(Path(url).absolute()) if Path(url).exists() else url,
        "user.name": "rigrun",
        "user.email": "rigrun@localhost",
        "commit.gpgsign": "false",
    }
    env = {name: value for name, value in os.environ.items() if name != "GIT_DIR"}
    first = int(env.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings.items(), first):
        env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    env |= {"GIT_CONFIG_COUNT": str(first + len(settings)), "GIT_TERMINAL_PROMPT": "0"}

    def run(*args: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(["git", *args], cwd=to, env=env, stdout=subprocess.PIPE, text=True)

    def git(*args: str, network: bool = False) -> str:
        if (done := run(*args)).returncode:
            fail(f"{done.stdout}git {args[0]} failed for {args[-1]}", retry=network)
        return done.stdout.strip()

    def commit(name: str) -> str:
        if not run("fetch", "--quiet", "--", "origin", name).returncode:
            return git("rev-parse", "FETCH_HEAD^{commit}")
        # An abbreviated hash cannot be asked for, and some servers refuse a whole one too.
        git("fetch", "--quiet", "origin", "+refs/heads/*:refs/remotes/origin/*", network=True)
        return git("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    git("init", "--quiet")
    git("checkout", "--quiet", "--force", "--detach", commit(pin))
    for pick in " ".join(picks).replace(",", " ").split():  # An input may hold several.
        git("cherry-pick", "--keep-redundant-commits", commit(pick))
    git("submodule", "update", "--quiet", "--init", "--recursive", network=True)
    print(f"{to} is at {git('rev-parse', 'HEAD')}")


def main() -> None:
    orders = json.loads(os.environ.pop("RIGRUN_FETCH"))
    to = Path(orders["to"])
    try:
        if orders["git"] is not None:
            check_out(orders["git"], to, orders["pin"], orders["cherry_pick"])
        else:
            download(orders["download"], to, orders["sha256"], orders["unpack"])
    except (OSError, ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        fail(" ".join(str(error).split()))


if __name__ == "__main__":
    main()
