"""The suites that the benchmarks run. Each function writes one into an empty folder."""

import math
import random
from pathlib import Path

_OPERATORS = """
import ctypes, os
import pytest, torch
from torch.testing._internal.common_methods_invocations import op_db

DEVICE = os.environ["BENCHMARK_DEVICE"]
OPS = [op for op in op_db if op.name in {names!r} and not op.variant_test_name]

@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_repeats(op, dtype):
    for sample in list(op.sample_inputs(DEVICE, dtype))[:20]:
        results = [op(sample.input, *sample.args, **sample.kwargs) for _ in range(2)]
        torch.testing.assert_close(*results, equal_nan=True)
"""
_NAMES = """
abs acos add addmm amax amin argmax asin atan atan2 bmm cat ceil chunk clamp cos cosh cumsum diag
div dot eq erf exp expm1 flatten flip floor fmod gather ge gt index_select le log log1p log2
logsumexp lt matmul maximum mean minimum mm mul ne neg outer permute pow reciprocal remainder
repeat roll round rsqrt sigmoid sign sin sinh softmax sort split sqrt stack std sub sum tan tanh
topk tril
""".split()  # noqa: SIM905


def operators(folder: Path, crashes: int = 0) -> None:
    """24 files that each check three of torch's OpInfo operators. Imports dominate."""
    for number in range(24):
        source = _OPERATORS.format(names=_NAMES[3 * number : 3 * number + 3])
        if number % 4 == 1 and number // 4 < crashes:
            source += "\ndef test_crash():\n    ctypes.string_at(0)\n"
        (folder / f"test_ops_{number:02}.py").write_text(source)


def polluted(folder: Path, polluter: int) -> tuple[str, str]:
    """3,000 tests of OpInfo operators in 30 files. Returns the polluter's id and its victim's."""
    for number in range(30):
        names = _NAMES[2 * number : 2 * number + 2]
        source = f"""
import pytest, torch
from torch.testing._internal.common_methods_invocations import op_db

OPS = [op for op in op_db if op.name in {names!r} and not op.variant_test_name]

@pytest.mark.parametrize("n", range({100 * number}, {min(100 * number + 100, 2999)}))
def test_op(n):
    op = OPS[n % len(OPS)]
    sample = next(iter(op.sample_inputs("cpu", torch.float32)))
    results = [op(sample.input, *sample.args, **sample.kwargs) for _ in range(2)]
    torch.testing.assert_close(*results, equal_nan=True)
    if n == {polluter}:
        torch.set_default_dtype(torch.float64)
"""
        (folder / f"test_ops_{number:02}.py").write_text(source)
    victim = "import torch\ndef test_default(): assert torch.ones(1).dtype == torch.float32"
    (folder / "test_types.py").write_text(victim)
    return f"test_ops_{polluter // 100:02}.py::test_op[{polluter}]", "test_types.py::test_default"


def matmuls(folder: Path) -> None:
    """16 JAX tests that each multiply two 16384-square matrices."""
    (folder / "test_jax.py").write_text(
        """
import jax, jax.numpy as jnp, pytest

@pytest.mark.parametrize("i", range(16))
def test_matmul(i):
    square = jnp.full((16384, 16384), i, jnp.float32)
    assert (square @ jnp.ones_like(square))[0, 0] == 16384 * i
"""
    )


def large_and_small(folder: Path, device_mib: int, workers: int) -> float:
    """64 half-second tests, of which eight take 30 GiB. Returns the least time for them."""
    (folder / "test_memory.py").write_text(
        """
import time, pytest, torch

@pytest.mark.parametrize("i", range(64))
def test_hold(i):
    held = torch.ones(30 << 30 if i % 8 == 0 else 1 << 20, dtype=torch.uint8, device="cuda")
    time.sleep(0.5)
    assert held[-1] == 1
"""
    )
    return 0.5 * max(math.ceil(64 / workers), math.ceil(8 / (device_mib // (30 << 10))))


def trivial(folder: Path, count: int) -> None:
    source = "import pytest\n@pytest.mark.parametrize('i', range(200))\ndef test_nothing(i): pass\n"
    for number in range(count // 200):
        (folder / f"test_{number:04}.py").write_text(source)


def two_ranks(folder: Path) -> list[str]:
    """20 tests that each create and destroy a process group. Returns their ids."""
    (folder / "test_ranks.py").write_text(
        """
import pytest, torch, torch.distributed as dist

@pytest.mark.parametrize("i", range(20))
def test_all_reduce(i):
    dist.init_process_group("gloo")
    value = torch.tensor([dist.get_rank() + i])
    dist.all_reduce(value)
    dist.destroy_process_group()
    assert value == 2 * i + 1
"""
    )
    return [f"test_ranks.py::test_all_reduce[{i}]" for i in range(20)]


def sleepers(folder: Path, widths: tuple[int, ...]) -> float:
    """Jobs of skewed lengths on `widths` devices each. Returns the least time on eight devices."""
    chance = random.Random(0)
    jobs = [(chance.choice(widths), min(8.0, 0.4 * chance.paretovariate(1.2))) for _ in range(160)]
    jobs = [(width, round(seconds, 2)) for width, seconds in jobs[: 160 // len(widths)]]
    for number in range(8):
        tests = (
            f"@pytest.mark.devices({width})\ndef test_{index}(): time.sleep({seconds})\n"
            for index, (width, seconds) in enumerate(jobs[number::8])
        )
        (folder / f"test_{number}.py").write_text("import time, pytest\n" + "".join(tests))
    return max(sum(width * seconds for width, seconds in jobs) / 8, *(job[1] for job in jobs))


def eight_devices(folder: Path) -> None:
    """A stand-in nvidia-smi."""
    rows = "\n".join(f"{i}, GPU-{i}, Stand-in, 81559, 0, 0" for i in range(8))
    (folder / "nvidia-smi").write_text(f"#!/bin/sh\necho '{rows}'\n")
    (folder / "nvidia-smi").chmod(0o755)


def junit(path: Path, count: int) -> None:
    """A report like pytest's, in which one case in a hundred fails and one in ten skips."""
    failure = f'<failure message="assert 1 == 2">{"E   a line of a traceback&#10;" * 30}</failure>'
    with path.open("w") as file:
        file.write('<testsuites><testsuite name="pytest">')
        for n in range(count):
            body = failure if n % 100 == 0 else '<skipped message="no"/>' if n % 10 == 0 else ""
            name = (
                f'classname="test.xpu.test_ops_{n // 1000}.TestCommon" name="test_op_{n}_float32"'
            )
            file.write(f'<testcase {name} time="0.012">{body}</testcase>')
        file.write("</testsuite></testsuites>")


WILDCARDS = {
    "* at the end": "test.xpu.test_ops_{file}.TestCommon.test_op_{n}_*",
    "* at the start": "*.test_op_{n}_float32",
    "* in the middle": "test/xpu/*::TestCommon::test_op_{n}_*32",
    "*word*": "*_op_{n}_*",
}


def known(path: Path, shape: str, count: int) -> None:
    """Wildcard entries for every tenth case of `junit`, its failures among them."""
    names = (WILDCARDS[shape].format(file=n // 1000, n=n) for n in range(0, 10 * count, 10))
    path.write_text("".join(f'[[known]]\ntest = "{name}"\nreason = "old"\n' for name in names))


# A test file's path, its key in a skip_dict, and whether each key has a list file of its own.
SKIP_DICTS = {
    "one list": ("tests/test_{n}.py", "test_{n}.py", False),
    "a list each": ("tests/test_{n}.py", "test_{n}.py", True),
    "one basename": ("tests/op_{n}/test_op.py", "op_{n}/test_op.py", False),
    "one key in every list": ("tests/op_{n}/test_op.py", "test_op.py", True),
}
_CHOOSE = """
from pathlib import Path
from rigrun.plan import name_lists
from rigrun.model.case import Test

here = Path(__file__).parent
listed = name_lists.read(map(str, here.glob("skip_*.py")))
files = [(n, {file!r}.format(n=n)) for n in range({count})]
names = [(file, f"test_{{n}}_{{i}}_float32") for n, file in files for i in range(20)]
tests = [Test(f"{{file}}::{{name}}", "", name, file) for file, name in names]
assert sum(test in listed for test in tests) == 5 * {count}
(here / "correct").touch()
"""


def skip_dicts(folder: Path, shape: str, count: int) -> Path:
    """Lists that skip five of the 20 tests in each of `count` files. Returns a script to time."""
    file, key, apart = SKIP_DICTS[shape]
    tables = [{key.format(n=n): [f"test_{n}_{i}_" for i in range(5)]} for n in range(count)]
    if not apart:
        tables = [dict(pair for table in tables for pair in table.items())]
    folder.mkdir()
    for number, table in enumerate(tables):
        (folder / f"skip_{number}.py").write_text(f"skip_dict = {table}")
    (folder / "choose.py").write_text(_CHOOSE.format(file=file, count=count))
    return folder / "choose.py"
