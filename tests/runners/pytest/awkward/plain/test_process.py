"""What a test can notice of the process that it runs in."""

import os
import pickle
import random
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

import pytest
from library import trace


@dataclass
class Job:
    id: uuid.UUID = field(default_factory=uuid4)


class DType:
    def __init__(self, name):
        self.name = name


# A set of objects is ordered by their addresses. Here, every later process has another order.
DTYPES = [DType("half"), DType("float")]
if Path("o/collected").exists():
    DTYPES.reverse()
Path("o/collected").touch()


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_value_runs_once(dtype, request):
    trace("value", dtype.name)
    assert dtype.name != "float"


@pytest.mark.parametrize("make", [lambda: 1, lambda: 2], ids=lambda make: f"{make()}-{make!r}")
def test_ids_with_addresses(make):
    trace("made", make())


def test_imported_names_are_the_real_ones(default=uuid4):  # noqa: PT028
    assert uuid4 is default is uuid.uuid4
    assert pickle.loads(pickle.dumps(Job.__dataclass_fields__["id"].default_factory)) is uuid4


def test_it_can_lead_a_process_group():
    assert os.getpgrp() != os.getpid()
    group = os.getpgrp()
    os.setpgrp()
    assert os.getpgrp() == os.getpid() != group


def test_no_mask_is_set_without_devices():
    trace("mask", os.environ.get("HIP_VISIBLE_DEVICES"))


def test_the_seed_is_the_plugins():
    trace("random", random.random())
