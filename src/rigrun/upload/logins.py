"""Find a store's credentials where its vendor's own tools would: in keys, or else in a login.

Left to itself, obstore ends every search at the cloud's metadata service, and spends minutes on
one that does not exist. So it gets there only with `machine_credentials`.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

from rigrun.base.errors import MachineError

Settings = dict[str, Any]

_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_CONNECTION_STRING = {
    "AccountName": "account_name",
    "AccountKey": "account_key",
    "SharedAccessSignature": "sas_key",
    "BlobEndpoint": "endpoint",
}
_AZURE_CLI_VARIABLES = {"AZURE_STORAGE_ACCOUNT": "account_name", "AZURE_STORAGE_KEY": "account_key"}


@cache  # A login may run a program, and renews itself from then on.
def settings(scheme: str, *, machine: bool) -> Mapping[str, Any]:
    """What obstore's store needs besides the variables that it reads itself."""
    try:
        return _VENDORS[scheme](machine)
    except ImportError as error:
        raise MachineError(
            f"no key for {scheme}:// is set, and other logins need {error.name}:"
            " pip install 'rigrun[upload]'"
        ) from None


def _is_set(pattern: str) -> bool:
    return any(value and re.fullmatch(pattern, name) for name, value in os.environ.items())


def _missing(scheme: str, advice: str) -> MachineError:
    return MachineError(
        f"no credentials for {scheme}:// were found; {advice}."
        " To use the machine's own identity, set machine_credentials"
    )


def _aws(machine: bool) -> Settings:
    named = _is_set("AWS_PROFILE|AWS_WEB_IDENTITY_TOKEN_FILE|AWS_CONTAINER_CREDENTIALS_.*")
    if _is_set("AWS_ACCESS_KEY_ID") or (machine and not named):
        return {}
    import boto3
    import botocore.session
    from obstore.auth.boto3 import Boto3CredentialProvider

    core = botocore.session.Session()
    if not machine:
        core.get_component("credential_provider").remove("iam-role")
    session = boto3.Session(botocore_session=core, region_name=os.environ.get("AWS_REGION") or None)
    if not session.get_credentials():
        raise _missing("s3", "set AWS_ACCESS_KEY_ID or AWS_PROFILE")
    # botocore renews a login 10 to 15 minutes before its end, but only when it is asked.
    provider = Boto3CredentialProvider(session, ttl=timedelta(minutes=10))
    endpoint = session.client("s3").meta.endpoint_url  # A profile may name a store of its own.
    own = {} if endpoint.endswith(".amazonaws.com") else {"endpoint": endpoint}
    return {"credential_provider": provider, **own}


def _google(machine: bool) -> Settings:
    named = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
    if _is_set("GOOGLE_SERVICE_ACCOUNT(_PATH|_KEY)?") or (machine and not named):
        return {}
    gcloud = os.environ.get("CLOUDSDK_CONFIG") or Path.home() / ".config" / "gcloud"
    path = Path(named or Path(gcloud, "application_default_credentials.json"))
    if not (named or path.exists()):
        raise _missing("gs", "set GOOGLE_APPLICATION_CREDENTIALS")
    try:
        kind = json.loads(path.read_bytes())["type"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        why = error.strerror if isinstance(error, OSError) else "not a file of Google credentials"
        raise MachineError(f"{path}: {why}; see GOOGLE_APPLICATION_CREDENTIALS") from None
    if kind in ("service_account", "authorized_user"):
        return {"application_credentials": str(path)}
    import google.auth
    from google.auth.credentials import with_scopes_if_required
    from obstore.auth.google import GoogleCredentialProvider

    # Loading with a scope would look up the project, which takes a permission that we do not need.
    credentials, _ = google.auth.load_credentials_from_file(str(path))
    scoped = with_scopes_if_required(credentials, [_GOOGLE_SCOPE])
    return {"credential_provider": GoogleCredentialProvider(scoped)}


def _azure(machine: bool) -> Settings:
    """obstore does not read the variables of Azure's CLI."""
    parts = os.environ.get("AZURE_STORAGE_CONNECTION_STRING", "").split(";")
    given = {**dict(part.partition("=")[::2] for part in parts), **os.environ}
    spellings = _CONNECTION_STRING | _AZURE_CLI_VARIABLES
    found = {key: given[name] for name, key in spellings.items() if given.get(name)}
    if account := os.environ.get("AZURE_STORAGE_ACCOUNT_NAME"):
        found["account_name"] = account
    if _is_set("AZURE_STORAGE_(ACCOUNT|ACCESS|MASTER)_KEY"):
        found.pop("account_key", None)
    keys = "AZURE_STORAGE_.*(KEY|TOKEN|STRING)|AZURE_CLIENT_SECRET|AZURE_FEDERATED_TOKEN_FILE"
    if not (machine or _is_set(keys) or shutil.which("az")):
        raise _missing("az", "set AZURE_STORAGE_KEY, or run `az login`")
    # obstore turns to the CLI after every key, and in place of the metadata service.
    return found if machine else {**found, "use_azure_cli": True}


_VENDORS: dict[str, Callable[[bool], Settings]] = {"s3": _aws, "gs": _google, "az": _azure}
