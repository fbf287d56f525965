"""Know which values are secret, and hide them in any text."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|(?:API|ACCESS|ACCOUNT|PRIVATE)_?KEY"
    r"|AZURE_STORAGE_(?:(?:SAS_|MASTER_)?KEY|CONNECTION_STRING)"
    r"|SSHPASS|MYSQL_PWD)(?:_(?!(?:PATH|FILE|DIR|URL)$)|$)",
    re.IGNORECASE,
)
# A short value behind a secret-looking name ("false", "1") would blot out ordinary words.
_SHORTEST_GUESS = 8
# A URL's user name may be a token, or a person's name that is in many paths too.
_SHORTEST_TOKEN = 16
_URL_LOGIN = re.compile(r"""(https?)?://(([^/\s:?#"']*)(?::([^/\s]+))?@[\w.-]*)""")

MASK = "***"

_values: list[str] = []


def learn(names: Iterable[str] = (), env: Mapping[str, str] = os.environ) -> None:
    """Treat as secret the variables called `names`, and those that look it."""
    found = {env.get(name, "") for name in names}
    for name, value in env.items():
        if _SECRET_NAME.search(name) and len(value) >= _SHORTEST_GUESS:
            found.add(value)
        found.update(_in_urls(value))
    # Output is often indented or printed line by line, so each line of a key counts too.
    lines = {line.strip() for value in found for line in value.splitlines()}
    found.update(line for line in lines if len(line) >= _SHORTEST_GUESS)
    # In a command line that is shown, the shell's quoting changes how a quote is spelt.
    found.update([shlex.quote(value)[1:-1] for value in found if "'" in value])
    _values[:] = sorted(filter(None, found.union(_values)), key=len, reverse=True)


def _in_urls(text: str) -> Iterator[str]:
    """The logins in URLs. One too short to be hidden everywhere is hidden with its host."""
    for web, login, user, password in _URL_LOGIN.findall(text):
        if len(user) >= _SHORTEST_TOKEN:
            yield user
        if len(password) >= _SHORTEST_GUESS:
            yield from (password, unquote(password))
        elif password or (web and 0 < len(user) < _SHORTEST_TOKEN):
            yield login


def learn_within(names: Sequence[str], value: object, key: str = "") -> None:
    """Learn from every string in a record, table or list, as if its key were a variable's name."""
    if isinstance(value, str | int) and value is not False:
        learn(names, {key: str(value)})
    elif isinstance(value, Mapping):
        for name, item in value.items():
            learn_within(names, item, name)
    elif isinstance(value, tuple | list):
        for item in value:
            learn_within(names, item)
    else:
        for name in getattr(value, "__struct_fields__", ()):
            learn_within(names, getattr(value, name), name)


def values() -> list[str]:
    """Every known secret, longest first."""
    return list(_values)


def longest() -> int:
    """The length of the longest secret, and so the margin that a cut must keep to see it whole."""
    return len(_values[0]) if _values else 0


def mask(text: str) -> str:
    for value in _values:
        text = text.replace(value, MASK)
    return text
