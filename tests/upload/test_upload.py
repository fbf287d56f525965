"""Uploads to a real S3 server and to a folder, and to stand-ins for GCS and Azure."""

import base64
import json
import os
import re
from urllib.parse import unquote

import pytest

from support.kit import HOSTILE, configure, job, seen, serve

KEYS = {"AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "not-a-real-secret"}


def upload(project, to, *args, **options):
    return project.run("rigrun", "logs.upload", "logs", "--to", to, *args, **options)


def links(result):
    return re.findall(r": ((?:http|file)\S+)$", result.output, re.MULTILINE)


def test_files_reach_s3_whole_and_without_secrets_each_with_a_link(project, bucket):
    secret, name = "a-token-in-a-log", "odd $(name) & more.log"
    project.write(f"logs/{name}", "text")
    project.write("logs/run/checkpoint/weights", "left out")
    # The secret lies across the edge of the first piece.
    large = os.urandom((8 << 20) - 5) + secret.encode() + os.urandom(9 << 20)
    (project.path / "logs/run/large.bin").write_bytes(large)
    (project.path / "logs/outside").symlink_to(project.write("private", "key"))
    env = {"PR_ID": "12", "HF_TOKEN": secret}
    result = upload(project, "s3://logs/pr/{pr}", "--exclude", "checkpoint", env=env)
    assert result.code == 0, result
    masked = large.replace(secret.encode(), b"*" * len(secret))
    assert bucket.read("pr/12") == {name: b"text", "run/large.bin": masked}
    base = f"{bucket.env['AWS_ENDPOINT_URL']}/logs/pr/12"
    assert sorted(map(unquote, links(result))) == [f"{base}/{name}", f"{base}/run/large.bin"]


@pytest.mark.parametrize("exclude", ["[]", "['*.jsonl']"])
def test_a_store_that_refuses_is_found_before_the_suites_and_said_once(project, bucket, exclude):
    table = f'{{ to = "s3://logs/refused", exclude = {exclude} }}'
    configure(project, f'suites = ["env"]\nupload = {table}\nteardown = [{{ run = "touch down" }}]')
    result = job(project, env={"AWS_SECRET_ACCESS_KEY": "the-wrong-secret"})
    assert (result.code, result.summary["verdict"], seen(project)) == (3, "broken", []), result
    (problem,) = (each for each in result.summary["problems"] if "403" in each["text"])
    assert "no suite was run, because s3://logs/refused takes no file" in problem["text"]
    assert "== upload" not in result.output
    assert (project.read("down"), bucket.read("refused")) == ("", {})


def test_a_store_that_refuses_only_later_prints_no_link_and_keeps_the_verdict(project):
    configure(project, 'suites = ["env"]\nupload = "s3://b/p"')
    with serve(lambda *_: (403 if seen(project) else 200, {"ETag": "x"}, b"")) as url:
        result = job(project, env=KEYS | {"AWS_ENDPOINT_URL": url})
    assert (result.code, result.summary["verdict"]) == (3, "broken"), result
    assert (result.counts["passed"], "PASSED env" in result.output, links(result)) == (1, True, [])


def test_a_busy_store_is_tried_again_and_only_what_arrived_gets_a_link(project):
    project.write("logs/flaky", "1")
    project.write("logs/forbidden", "2")
    statuses = [503, 500, 200]

    def answer(request, _):
        return statuses.pop(0) if request.path.endswith("flaky") else 403, {"ETag": "x"}, b""

    with serve(answer) as url:
        result = upload(project, "s3://b/p", "--endpoint", url, env=KEYS)
    assert (result.code, links(result)) == (3, [f"{url}/b/p/flaky"]), result
    assert "1 of 2 files did not arrive: forbidden" in result.output


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_gcs_and_azure_get_each_file(project, scheme):
    project.write("logs/a.log", "text")
    received = {}

    def answer(request, body):
        received[unquote(request.path)] = body
        return 200 if scheme == "gs" else 201, {"ETag": "x"}, b""

    # With this account the client asks nobody for a token.
    account = dict.fromkeys(("private_key", "private_key_id", "client_email"), "")
    env = {
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account | {"disable_oauth": True}),
        "AZURE_STORAGE_ACCOUNT_NAME": "account",
        "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(b"not a real key").decode(),
    }
    with serve(answer) as url:
        result = upload(project, f"{scheme}://box/p", "--endpoint", url, env=env)
    assert (result.code, received) == (0, {"/box/p/a.log": b"text"}), result
    assert links(result) == [f"{url}/box/p/a.log"]


def test_a_folder_takes_any_name_and_links_can_be_the_users_own(project):
    project.write(f"logs/{HOSTILE}", "text")
    result = upload(project, "kept", "--link", "http://127.0.0.1/ci")
    assert (result.code, project.read(f"kept/{HOSTILE}")) == (0, "text"), result
    assert list(map(unquote, links(result))) == [f"http://127.0.0.1/ci/{HOSTILE}"]


def test_a_pipeline_uploads_its_own_cells_and_not_an_earlier_runs(project):
    configure(project, 'suites = ["bad", "good"]')
    job(project, "--ut", "bad")
    assert job(project, "--ut", "good", "--upload", "kept").code == 0
    assert [p.parent.name[:4] for p in project.path.glob("kept/*/junit.xml")] == ["good"]


def test_what_is_left_out_is_named_and_an_upload_never_takes_in_an_earlier_one(project):
    for name in ("a.txt", "b.Log", "run/c.log", "run/kept.log"):
        project.write(f"logs/{name}")
    (project.path / "logs/linked").symlink_to(project.write("other/d.txt").parent)
    (project.path / "logs/broken").symlink_to("nowhere")
    for _ in range(2):
        result = upload(project, "logs/arch", "--exclude", "*.[lL]og,!kept.log")
    arch = project.path / "logs/arch"
    assert sorted(links(result)) == [(arch / name).as_uri() for name in ("a.txt", "run/kept.log")]
    assert dict(re.findall(r"^left out logs/(.*): (.*)", result.output, re.MULTILINE)) == {
        "arch": "the upload goes there",
        "broken": "not a file",
        "linked": "a link to a folder",
    }
    assert upload(project, "logs").code == 2


def test_a_pipeline_uploads_to_the_home_folder_and_notes_a_missing_folder(project, tmp_path):
    project.write("../home/traces/t.json")
    table = '{ to = "~/kept", folders = { traces = "~/traces", logs = "lgos" } }'
    configure(project, f'suites = ["good"]\nupload = {table}')
    result = job(project, env={"HOME": str(tmp_path / "home")})
    assert (result.code, project.read("../home/kept/traces/t.json")) == (0, ""), result
    note = f"upload.folders.logs was not uploaded: {project.path}/lgos is not a folder"
    assert note in json.loads(project.read("../home/kept/summary.json"))["notes"]
