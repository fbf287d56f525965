"""What a CI service's log gets."""


def test_ci_gets_plain_lines_in_groups(project):
    project.write("test_a.py", "def test_one(): pass")
    lines = project.pytest(env={"CI": "true"}).output.splitlines()
    start, end = (
        next(n for n, line in enumerate(lines) if line.startswith(mark))
        for mark in ("::group::", "::endgroup::")
    )
    assert any("test_a.py::test_one" in line for line in lines[start:end])
    assert [line.split()[0] for line in lines[1:4]] == ["python", "torch", "devices"]
