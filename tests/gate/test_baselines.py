"""Metrics against their baselines."""

import json

import pytest


@pytest.fixture
def measure(project):
    project.write(
        "test_a.py",
        """
        import json, os
        def test_train(record_property):
            for name, value in json.loads(os.environ["METRICS"]).items():
                record_property(f"metric:{name}", value)
        """,
    )

    def measure(*flags, **changes):
        metrics = {"loss": 2.5, "throughput": 100, "memory": 1000} | changes
        recorded = {name: value for name, value in metrics.items() if value is not None}
        return project.pytest(*flags, env={"METRICS": json.dumps(recorded)})

    return measure


def statuses(result):
    return {found["metric"]: found["status"] for found in result.summary["metrics"]}


def test_a_missing_baseline_is_not_taken_for_a_match_and_a_stored_one_has_rules(project, measure):
    result = measure()
    assert set(statuses(result).values()) == {"no baseline"}
    assert "3 metrics not checked" in result.output

    assert measure("--update-baseline").code == 0
    assert measure(throughput=96, memory=1049).code == 0
    assert measure(throughput=200, memory=10).code == 0
    worse = measure(loss=2.5000001, throughput=94, memory=1051)
    assert (worse.code, set(statuses(worse).values())) == (1, {"regressed"})
    odd = measure(loss=float("nan"), memory=None)
    assert statuses(odd) == {"loss": "regressed", "throughput": "matched", "memory": "not recorded"}

    stored = json.loads(project.read("rigrun-baseline.json"))
    stored["values"] = {"another GPU, torch 2.0": next(iter(stored["values"].values()))}
    project.write("rigrun-baseline.json", json.dumps(stored))
    assert set(statuses(measure()).values()) == {"no baseline"}
    measure("--update-baseline")
    assert len(json.loads(project.read("rigrun-baseline.json"))["values"]) == 2


def test_a_rule_in_the_baseline_file_outlives_an_update(project, measure):
    project.write("mine.json", '{"rules": {"loss": {"absolute": 0.01}}}')
    measure("--baseline", "mine.json", "--update-baseline")
    assert measure("--baseline", "mine.json", loss=2.505).code == 0
    assert measure("--baseline", "mine.json", loss=2.48).code == 1
    assert project.run("rigrun", "report.gate", "out", "--baseline", "mine.json").code == 1
    assert project.run("rigrun", "report.gate", "out").code == 1


def test_suites_that_share_a_test_keep_their_own_baselines(project, measure):
    tables = (
        f"[suites.{n}]\npytest = []\nenv.METRICS = '{{\"loss\": {len(n)}}}'" for n in ("a", "bb")
    )
    project.write("rigrun.toml", "\n".join(tables))
    project.rigrun("run", "a,bb", "--update-baseline")
    metrics = project.rigrun("run", "a,bb").summary["metrics"]
    assert [(m["baseline"], m["status"]) for m in metrics] == [(1, "matched"), (2, "matched")]
