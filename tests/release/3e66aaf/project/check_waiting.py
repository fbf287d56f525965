import time
from pathlib import Path


def test_before():
    pass


def test_waits():
    time.sleep(0.3)  # for the first test's result to reach the journal
    Path("waiting").write_text("now")
    time.sleep(60)


def test_after():
    pass
