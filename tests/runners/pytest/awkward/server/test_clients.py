import time

import pytest


@pytest.mark.parametrize("n", range(6))
def test_client(pool, n):
    time.sleep(0.05)
