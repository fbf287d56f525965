import pytest


@pytest.mark.parametrize("n", range(6))
def test_leaks(n):
    pass
