"""pytest's `--rigrun` option.

It may be in a project's `addopts`. So rigrun's own pytest processes must accept it too, even in an
interpreter that has no rigrun.
"""

from __future__ import annotations  # pytest 6 has no `Parser` or `Config`, and loads this too.

from contextlib import suppress

import pytest

OPTION = "--rigrun"


def add_option(parser: pytest.Parser) -> None:
    with suppress(ValueError):  # Another of rigrun's plugins has added it.
        parser.getgroup("rigrun").addoption(
            OPTION, action="store_true", help="Hand this run over to `rigrun pytest -- ARGS`."
        )
