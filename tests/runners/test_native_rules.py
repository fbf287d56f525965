"""The pure parts of the ctest and gtest runners."""

import random
from pathlib import Path

import pytest

from rigrun.base.errors import UsageError
from rigrun.runners.ctest import listing, resources
from rigrun.runners.ctest import options as ctest
from rigrun.runners.ctest.ready_queue import ReadyQueue
from rigrun.runners.gtest import options as gtest
from rigrun.runners.repeated_names import distinct


@pytest.mark.parametrize(
    "args",
    ["-N", "--preset=ci", "-T test", "-O log", "-F", "--stop-time 1", "--test-dir b", "-R", "-j x"],
)
def test_a_ctest_flag_that_cannot_keep_its_meaning_is_refused_by_name(args):
    with pytest.raises(UsageError, match=args.split()[0].partition("=")[0]):
        ctest.parse(args.split(), {})


def test_ctest_flags_in_each_spelling():
    words = "-R -N --label-exclude=x -C Debug -j -U --parallel 3 --repeat=until-fail:4 -- -j9"
    assert ctest.parse(words.split(), {"CTEST_PARALLEL_LEVEL": "7"}) == ctest.Options(
        filters=["-R", "-N", "--label-exclude", "x", "-U"],
        common=["-C", "Debug", "--repeat", "until-fail:4", "--", "-j9"],
        jobs=3,
        tries=4,
    )


@pytest.mark.parametrize(
    ("args", "env"),
    [
        (["--gtest_repeat=-1"], {}),
        (["--gtest_list_tests"], {}),
        ([], {"GTEST_OUTPUT": "json:a"}),
        ([], {"GTEST_SHARD_INDEX": "0"}),
        ([], {"GTEST_SHARD_INDEX": "2", "GTEST_TOTAL_SHARDS": "2"}),
    ],
)
def test_a_gtest_setting_that_cannot_keep_its_meaning_is_refused_by_name(args, env):
    with pytest.raises(UsageError, match=[*args, *env][0].partition("=")[0]):
        gtest.parse(args, env, Path())


def test_gtest_flags_outrank_variables_also_from_a_file(tmp_path):
    (tmp_path / "flags").write_text("--gtest_shuffle=false\n--gtest_output=xml\n")
    env = {"GTEST_SHUFFLE": "1", "GTEST_REPEAT": "3"}
    found = gtest.parse(["--gtest_flagfile=flags"], env, tmp_path)
    assert (found.shuffle, found.repeat, found.output) == (False, 3, "test_detail.xml")


def test_namesakes_take_no_other_tests_name():
    assert distinct(["a", "a", "a (2)", "a"]) == ["a", "a (3)", "a (2)", "a (4)"]


def test_slots_are_packed_where_the_emptiest_resource_is_the_wrong_choice():
    groups = [{"requirements": [{".type": "g", "slots": n}]} for n in (3, 2, 2)]
    entry = listing.Entry("t", 1, 1, properties={"RESOURCE_GROUPS": groups})
    free = resources.Slots({("g", "0"): 4, ("g", "1"): 3})
    assert resources.fit(entry, free) == free
    assert resources.fit(entry, resources.Slots({("g", "0"): 6})) is None


@pytest.mark.parametrize("seed", range(30))
def test_in_any_schedule_a_test_has_its_fixture_and_its_lock(seed):
    """Tests end in a random order, and some run again at any later time."""
    chance, users = random.Random(seed), [f"use{n}" for n in range(6)]
    table = {"up": {"FIXTURES_SETUP": ["f"]}, "down": {"FIXTURES_CLEANUP": ["f"], "DEPENDS": users}}
    for name in users:
        lock = [chance.choice("ab")]
        table[name] = {"FIXTURES_REQUIRED": ["f"], "DEPENDS": ["up"], "RESOURCE_LOCK": lock}
    table["down"]["DEPENDS"] = [*users, "up"]
    entries = [listing.Entry(name, n, n, [], table[name], name) for n, name in enumerate(table)]
    entries = listing.in_order(entries)
    queue = ReadyQueue(entries, entries, 3)
    running, retries, is_up, runs = [], [], False, []
    while retries or any(map(queue.is_open, entries)):
        if retries and chance.random() < 0.2 and queue.again(retries[-1]):
            retries.pop()
        if turn := queue.start(chance.choice(entries)):
            assert is_up == (turn.entry.name != "up")
            running.append(turn.entry)
            locks = [lock for entry in running for lock in entry.names("RESOURCE_LOCK")]
            assert len(locks) == len(set(locks))
            assert len(running) == 1 or all(entry.name in users for entry in running)
        elif running:
            entry = running.pop(chance.randrange(len(running)))
            queue.end(entry, failed=False)
            is_up = entry.name != "down"
            if entry.name in users and entry.name not in runs:
                retries.append(entry)
            runs.append(entry.name)
    assert (is_up, [runs.count(name) for name in users]) == (False, [2] * 6)
