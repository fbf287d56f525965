"""Which failures count as the same one, for messages in the forms that the tools write."""

import random

import pytest

from rigrun.model import likeness
from rigrun.model.case import Case


def failure(message, **fields):
    return Case("t.py::test_x", "t", "test_x", "failed", message=message, **fields)


FULL = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate {}. GPU 0 has a total capacity of 79.15 GiB of which {} is free. {}"  # noqa: E501
CHILD = "RuntimeError: Process {} exited with exception:\nTraceback (most recent call last):\n  File 'a.py', line 3\n    f()\n{}"  # noqa: E501
THROWN = 'unknown file: Failure C++ exception with description "{}" thrown in the test body.'
SAME = [
    ("assert 0.31 == 2", "AssertionError: assert 'a' in ['b', 'c']"),
    ("rank 1: in setup: OSError: port 4411 is taken", "rank 0: OSError: port 80 is taken"),
    ("in setup: KeyError: 'a3f9c2'", "failed on setup with \"KeyError: 'fadebc'\""),
    ("ValueError: loss is -1.5e-05, not 2.", "ValueError: loss is nan, not 17."),
    ("ValueError: got tensor([[1., 2.],\n [3., 4.]])", "ValueError: got tensor([0.5,\n 1.])"),
    ("ValueError: shape (3,) is wrong", "ValueError: shape (3, 40, 5) is wrong"),
    ("TypeError: <A object at 0x7f3a> is no B", "TypeError: <A object at 0xdeadbeef> is no B"),
    ("OSError: /tmp/pytest-of-me/pytest-3/x0/a is gone", "OSError: /scratch/q/b is gone"),
    ("OSError: tmpqwertyui is gone", "OSError: tmp_1x_b2zz is gone"),
    ("E: job 0b1fcafe-abcd-4bad-a0ff-aa12bb34cc56", "E: job 5e2d1c00-0001-4000-8000-00000000000a"),
    ("AssertionError: 'a b' != 'c d'", "AssertionError: \"it's\" != 'e'"),
    ("RuntimeError: worker3 lost op_17_fwd", "RuntimeError: worker12 lost op_4_fwd"),
    (FULL.format("2.00 GiB", "1 GiB", "Process 12 has it."), FULL.format("9 MiB", "0 bytes", "Of")),
    (
        '/a/t.cc:12: Failure Expected equality of these values:   name()     Which is: "a b"',
        '/b/t.cc:14: Failure Expected equality of these values:   name()     Which is: "c"',
    ),
]
OTHER = [
    ("assert 1 == 2", "AssertionError: the cache is stale"),
    ("assert 1 == 2", "ValueError: 1 == 2"),
    ("ValueError", "ValueError: now with words"),
    ("RuntimeError: out of memory", "RuntimeError: out of bounds"),
    ("RuntimeError: boom", "RuntimeError: boom of another kind"),
    ("RuntimeError: boom7", "RuntimeError: bang7"),
    ("RuntimeError: no kernel for float16", "RuntimeError: no kernel for float32"),
    ("Error1: a", "Error2: a"),
    ("KeyError: 'weight'", "KeyError: 'bias'"),
    ("ModuleNotFoundError: No module named 'a'", "ModuleNotFoundError: No module named 'b'"),
    ("AssertionError: \nArrays are not equal", "AssertionError: \nItems are not equal"),
    (CHILD.format(0, "ValueError: no"), CHILD.format(0, "OSError: no")),
    ("t.cc:3\nExpected equality", "t.cc:3\nValue of: ready"),
    ("crashed: the process was killed by SIGSEGV", "timed out after 5s"),
    (THROWN.format("no kernel"), THROWN.format("device lost")),
    ("[XPASS(strict)]", "assert 0"),
    ("", "assert 0"),
]


@pytest.mark.parametrize(("first", "second"), SAME)
def test_values_may_vary(first, second):
    assert likeness.fits(failure(second), likeness.wording(failure(first)))


@pytest.mark.parametrize(("first", "second"), OTHER)
def test_another_exception_or_other_words_are_another_failure(first, second):
    assert not likeness.fits(failure(second), likeness.wording(failure(first)))
    assert not likeness.are_alike(failure(first), failure(second))


def test_a_hang_is_the_same_wherever_it_is_stopped():
    hang = "rank 1 did not arrive (timed out after 5s): rank 1 is at a.py:3 in {}"
    load, save = (failure(hang.format(name), fault="timeout") for name in ("load", "save"))
    assert likeness.fits(save, likeness.wording(load))
    assert not likeness.fits(failure("assert 0"), likeness.wording(load))


def test_any_message_fits_its_own_wording():
    chance = random.Random(0)
    pieces = [*"*[]{}'\"/:., \n\t-+1é\x1b\0", "Error: ", "assert ", "tmp", "ab", "word " * 9]
    messages = ["".join(chance.choices(pieces, k=chance.randint(0, 40))) for _ in range(2000)]
    messages += [piece * 100_000 for piece in (*pieces, "rank 1: ", "file a, line 1\n", "a/", "1*")]
    for message in messages:
        wording = likeness.wording(failure(message))
        assert wording.isprintable()
        assert likeness.fits(failure(message), wording), message[:200]


def test_failures_without_words_of_their_own_are_grouped_by_their_place():
    close = "AssertionError: Tensor-likes are not close!\n\nMismatched elements: 3 / 4"
    cases = [
        *(failure(f"assert {n} == 0", file="t.py", line=1) for n in range(2)),
        *(failure(close, file="t.py", line=line) for line in (2, 3)),
        *(failure(f"OSError: no room for {n}", file="t.py", line=n) for n in (4, 5, 6)),
        *(Case(name, name, name, "failed", message="ctest: Failed") for name in "ab"),
    ]
    assert [len(group) for group in likeness.grouped(cases).values()] == [2, 1, 1, 3, 1, 1]
