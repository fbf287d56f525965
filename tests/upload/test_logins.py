"""Logins without keys. The vendors' libraries are real, and every service is a stand-in."""

import base64
import hashlib
import hmac
import json
from dataclasses import dataclass, field
from urllib.parse import parse_qs, unquote

import pytest

from support import standins
from support.kit import configure, serve
from support.servers import metadata_at

ASSUMED = b"""<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>assumed</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>
<Expiration>2099-01-01T00:00:00Z</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""
AZURE_KEY = b"not a real key"


@dataclass
class Cloud:
    """A store, both vendors' token services and a metadata service, at one address."""

    url: str = ""
    puts: list = field(default_factory=list)
    asked: dict = field(default_factory=dict)
    """The form of each other request, by its path."""

    def answer(self, request, body):
        if unquote(request.path) == "/box/a.log":
            self.puts.append(request.headers)
            return 200, {"ETag": "x"}, b""
        self.asked[request.path] = {k: v for k, (v,) in parse_qs(body.decode()).items()}
        exchanged = json.dumps({"access_token": "exchanged", "expires_in": 3600}).encode()
        found = {"/aws-sts": ASSUMED, "/google-sts": exchanged}.get(request.path)
        return (200, {}, found) if found else (404, {}, b"")


@pytest.fixture
def cloud(project):
    cloud = Cloud()
    project.write("logs/a.log", "text")
    with serve(cloud.answer) as cloud.url:
        project.env |= metadata_at(cloud.url) | {"AWS_ENDPOINT_URL_STS": f"{cloud.url}/aws-sts"}
        yield cloud


def upload(project, cloud, scheme, *more, **env):
    flags = (f"--to={scheme}://box", f"--endpoint={cloud.url}", *more)
    return project.run("rigrun", "logs.upload", "logs", *flags, env=env)


def test_an_aws_profile_gives_its_login_and_its_region(project, cloud):
    login = {"Version": 1, "AccessKeyId": "from-process", "SecretAccessKey": "s"}
    standins.script(project, "login", f"echo '{json.dumps(login)}'")
    profile = "[profile ci]\nregion = eu-north-1\ncredential_process = login"
    project.write(project.env["AWS_CONFIG_FILE"], profile)
    result = upload(project, cloud, "s3", AWS_PROFILE="ci")
    assert (result.code, cloud.asked) == (0, {}), result
    (put,) = cloud.puts
    assert put["Authorization"].split("Credential=")[1].split("/")[:3:2] == [
        "from-process",
        "eu-north-1",
    ]


def test_a_login_that_hangs_is_given_up(project, cloud):
    standins.script(project, "login", "while kill -0 $PPID; do sleep 0.1; done")
    project.write(project.env["AWS_CONFIG_FILE"], "[default]\ncredential_process = login")
    result = upload(project, cloud, "s3", "--timeout=2")
    assert (result.code, "the login timed out after 2s" in result.output) == (3, True), result


def test_the_doctor_gives_up_on_a_login_that_hangs(project, cloud):
    standins.script(project, "login", "while kill -0 $PPID; do sleep 0.1; done")
    standins.script(project, "podman", "exit 1")
    project.write(project.env["AWS_CONFIG_FILE"], "[default]\ncredential_process = login")
    store = f'upload = {{ to = "s3://box", endpoint = "{cloud.url}" }}'
    configure(project, f'suites = ["good"]\nstep_timeout = 1\n{store}')
    result = project.run("rigrun", "doctor", env={"RIGRUN_ENGINE": "podman"})
    assert (result.code, "the login timed out after 1s" in result.output) == (3, True), result


def test_an_aws_profiles_endpoint_is_the_default(project, cloud):
    """Only the settings are looked at: if they were wrong, an upload would go to AWS."""
    keys = "aws_access_key_id = a\naws_secret_access_key = b"
    project.write(project.env["AWS_CONFIG_FILE"], f"[default]\n{keys}\nendpoint_url = {cloud.url}")
    script = "from rigrun.upload import stores as s; print(s.connect(s.Upload('s3://b')).link('k'))"
    assert project.run("python", "-c", script).output == f"{cloud.url}/b/k\n"


def test_a_web_identity_is_exchanged_for_an_aws_role(project, cloud):
    role = "arn:aws:iam::123456789012:role/ci"
    token = str(project.write("token", "the-jobs-identity"))
    result = upload(project, cloud, "s3", AWS_WEB_IDENTITY_TOKEN_FILE=token, AWS_ROLE_ARN=role)
    assert (result.code, list(cloud.asked)) == (0, ["/aws-sts"]), result
    form, (put,) = cloud.asked["/aws-sts"], cloud.puts
    assert (form["RoleArn"], form["WebIdentityToken"]) == (role, "the-jobs-identity")
    assert ("Credential=assumed/" in put["Authorization"], put["X-Amz-Security-Token"]) == (
        True,
        "t",
    )


def test_googles_external_account_is_exchanged_for_a_token(project, cloud):
    account = {
        "type": "external_account",
        "audience": "//pools.invalid/providers/ci",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{cloud.url}/google-sts",
        "credential_source": {"file": str(project.write("token", "the-jobs-identity"))},
    }
    path = str(project.write("account.json", json.dumps(account)))
    result = upload(project, cloud, "gs", GOOGLE_APPLICATION_CREDENTIALS=path)
    assert (result.code, list(cloud.asked)) == (0, ["/google-sts"]), result
    form, (put,) = cloud.asked["/google-sts"], cloud.puts
    assert (form["subject_token"], put["Authorization"]) == (
        "the-jobs-identity",
        "Bearer exchanged",
    )
    assert form["scope"].endswith("/auth/cloud-platform")


def test_azures_cli_gives_its_token(project, cloud):
    token = {
        "accessToken": "of-az",
        "expiresOn": "2099-01-01 00:00:00.000000",
        "tokenType": "Bearer",
    }
    standins.script(project, "az", f"[ $2 = get-access-token ] && echo '{json.dumps(token)}'")
    # A workflow sets the two ids for `az login`, and they are no login by themselves.
    ids = {"AZURE_CLIENT_ID": "client", "AZURE_TENANT_ID": "tenant"}
    result = upload(project, cloud, "az", AZURE_STORAGE_ACCOUNT="account", **ids)
    assert (result.code, cloud.asked) == (0, {}), result
    assert [put["Authorization"] for put in cloud.puts] == ["Bearer of-az"]


@pytest.mark.parametrize(
    "env",
    [
        {"AZURE_STORAGE_ACCOUNT": "account", "AZURE_STORAGE_KEY": "{}"},
        {"AZURE_STORAGE_CONNECTION_STRING": "AccountName=account;AccountKey={};"},
    ],
    ids=["key", "connection string"],
)
def test_the_key_of_azures_cli_signs_the_request(project, cloud, env):
    key = base64.b64encode(AZURE_KEY).decode()
    result = upload(
        project, cloud, "az", **{name: value.format(key) for name, value in env.items()}
    )
    assert (result.code, cloud.asked) == (0, {}), result
    (put,) = cloud.puts
    own = sorted(f"{k.lower()}:{v}" for k, v in put.items() if k.lower().startswith("x-ms-"))
    usual = [
        put.get(name, "") for name in ("Content-Length", "Content-MD5", "Content-Type", "Date")
    ]
    signed = "\n".join(["PUT", "", "", *usual, *[""] * 5, *own, "/account/box/a.log"])
    signature = base64.b64encode(hmac.digest(AZURE_KEY, signed.encode(), hashlib.sha256)).decode()
    assert put["Authorization"] == f"SharedKey account:{signature}"


@pytest.mark.parametrize(
    ("scheme", "env", "said"),
    [
        ("s3", {}, "no credentials for s3://"),
        ("s3", {"AWS_PROFILE": "absent"}, "login for s3://box: The config profile (absent)"),
        ("s3", {"AWS_WEB_IDENTITY_TOKEN_FILE": "logs/a.log"}, "no role ARN"),
        ("gs", {}, "no credentials for gs://"),
        ("gs", {"GOOGLE_APPLICATION_CREDENTIALS": "logs/a.log"}, "not a file of Google"),
        ("az", {"AZURE_STORAGE_ACCOUNT": "account", "AZURE_CLIENT_SECRET": "alone"}, "az login"),
    ],
)
def test_half_a_login_is_one_message_and_no_metadata_service_is_asked(
    project, cloud, scheme, env, said
):
    result = upload(project, cloud, scheme, **env)
    assert (result.code, cloud.asked, cloud.puts) == (3, {}, []), result
    assert (said in result.output, result.output.count("\n")) == (True, 1), result
