import shutil

import pytest

from support.browser import Browser
from support.harness import need


@pytest.fixture(scope="session")
def browser(tmp_path_factory):
    browser = Browser(need(shutil.which("chromium"), "chromium"), tmp_path_factory.mktemp("b"))
    yield browser
    browser.close()
