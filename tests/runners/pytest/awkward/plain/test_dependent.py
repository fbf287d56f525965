import time

import pytest


@pytest.mark.dependency
def test_build():
    time.sleep(0.3)


@pytest.mark.dependency(depends=["test_build"])
@pytest.mark.parametrize("n", range(4))
def test_use(n):
    pass
