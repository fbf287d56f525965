"""`allow_empty`: an empty selection is skipped, and nothing else is let through with it."""

CONFIG = """
[suites]
none = { pytest = ["-k", "nothing"], allow_empty = true, min_tests = 5 }
some = { pytest = ["-k", "passes"] }
"""


def test_an_empty_selection_is_skipped_in_a_flow_in_shards_and_when_gated_again(project):
    project.write("rigrun.toml", CONFIG)
    project.write("test_a.py", "def test_passes(): pass")
    result = project.rigrun("run", "none,some")
    verdicts = [cell["verdict"] for cell in result.summary["cells"]]
    assert (result.code, verdicts) == (0, ["skipped", "passed"]), result
    for index in (1, 2):
        result = project.rigrun("run", "none", "--shard", f"{index}/2", out=f"shards/{index}")
        assert (result.code, result.summary["verdict"]) == (0, "skipped"), result
    for reports, code, verdict in (("shards/*/junit.xml", 0, "SKIPPED"), ("shards/1", 1, "FAILED")):
        result = project.run("rigrun", "report.gate", reports)
        assert (result.code, f"\n{verdict} " in result.output) == (code, True), result


def test_skipped_tests_and_a_broken_file_still_fail(project):
    project.write("test_a.py", "import pytest\ndef test_skips(): pytest.skip()")
    assert project.pytest("--allow-empty").summary["verdict"] == "failed"
    project.write("test_a.py", "import nonesuch")
    assert project.pytest("--allow-empty").summary["verdict"] == "failed"
