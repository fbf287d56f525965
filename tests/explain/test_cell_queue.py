"""Which cells are explained, with how much time, and what is kept of earlier explanations."""

from contextlib import closing

from rigrun.base.deadlines import NEVER
from rigrun.config.explain import Explain
from rigrun.explain import folder
from rigrun.explain.cell_queue import CellQueue
from rigrun.explain.output import merged
from rigrun.model.case import Case
from rigrun.model.events import Header
from rigrun.model.explanation import Explanation
from rigrun.results.journal import Journal


def record(path, *failed, **facts):
    with closing(Journal(path, Header(path.name, run=path.name, **facts))) as journal:
        for test in failed:
            journal.write(Case(test, "", test, "failed", message="no such kernel"))


def names(cells):
    return [cell.run.header.cell for cell in cells]


def test_a_flows_folder_stands_for_its_own_cells_and_later_ones(tmp_path):
    record(tmp_path / "earlier", started=1)
    record(tmp_path, root=True, started=2)
    record(tmp_path / "own", started=3, flow=tmp_path.name)
    record(tmp_path / "own" / "started-by-a-test", started=4)
    record(tmp_path / "later", started=5)
    assert names(folder.cells(folder.journals(tmp_path))) == ["later", "own"]


def test_cells_that_only_repeat_a_failure_go_last(tmp_path):
    failing = {"a": "common[fp32]", "b": "common[fp32]", "c": "common[fp16]", "d": "rare"}
    for name, failed in failing.items():
        record(tmp_path / name, failed)
    record(tmp_path / "green")
    queue = CellQueue(folder.cells(folder.journals(tmp_path)), Explain(), NEVER)
    assert names(queue.waiting) == ["a", "d", "b", "c"]


def test_a_test_that_is_tried_later_leaves_its_group_and_the_rest_stays():
    earlier = [Explanation("a", "broken", alike=("b", "c")), Explanation("d", alike=("e",))]
    new = [Explanation("b", "flaky"), Explanation("d", "crowded")]
    assert [(each.test, each.cause, each.alike) for each in merged(earlier, new)] == [
        ("a", "broken", ("c",)),
        ("d", "crowded", ("e",)),
        ("b", "flaky", ()),
    ]
