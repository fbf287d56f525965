"""The markers, and the variables that a test sees."""

import os
from pathlib import Path

import pytest

ran = []


def test_variables():
    assert os.environ["RIGRUN_DEVICE"] == "cuda"
    assert Path(os.environ["RIGRUN_OUT"]) == Path("out").absolute()
    assert os.environ["RIGRUN_WORKER"].isdigit()
    assert os.environ["CUDA_VISIBLE_DEVICES"] in ("0", "1")
    assert os.environ["_GLIBCXX_USE_CXX11_ABI"] == "0"


@pytest.mark.ranks(2)
def test_ranks():
    assert (os.environ["WORLD_SIZE"], os.environ["RIGRUN_BACKEND"]) == ("2", "nccl")
    assert {"LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()
    Path(f"rank-{os.environ['RANK']}").touch()


@pytest.mark.devices(2)
def test_devices():
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "0,1"


@pytest.mark.alone
def test_alone():
    pass


@pytest.mark.together("pair")
@pytest.mark.parametrize("turn", [0, 1])
def test_together(turn):
    assert len(ran) == turn
    ran.append(turn)
