"""No secret reaches the screen or a file."""

from support.faults import write


def test_secrets_are_masked_on_screen_and_in_every_file(project):
    write(
        project,
        "test_a.py",
        "def test_leak(): print(os.environ['HF_TOKEN']); assert not os.environ['HF_TOKEN']",
    )
    result = project.pytest(env={"HF_TOKEN": "hf_0123456789" + "x" * 24})
    files = [path.read_text() for path in project.out.rglob("*") if path.is_file()]
    assert "***" in result.case("test_leak").text
    assert not any("hf_0123" in text for text in (result.output, *files))


def test_no_part_of_a_secret_survives_where_output_is_cut(project):
    write(project, "test_a.py", "def test_leak(): print(os.environ['HF_TOKEN'] * 9999); assert 0")
    case = project.pytest(env={"HF_TOKEN": "QZ_QZJ_QZJX_Q"}).case("test_leak")
    assert ("bytes cut" in case.text, "Q" in case.text) == (True, False)


def test_a_login_in_a_suites_command_stays_out_of_a_dry_run(project):
    project.write("rigrun.toml", "suites.s.command = ['get', 'https://ci:hunter2hunter2@host/x']")
    result = project.rigrun("run", "s", "--dry-run")
    assert (result.code, "host/x" in result.output, "hunter2" in result.output) == (0, True, False)
