"""No secret reaches the screen or a file."""

import pytest

from support.faults import write
from support.harness import contents
from support.kit import configure, job
from support.suites import compile_gtest, entry, run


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


TOKEN = "qZ7xKw3Vj9YpB2mRt5LcN8dHs4GfU6eAo1iWyXbQk"
# Wherever a text of tokens is cut, one of these shifts puts the cut well inside a token.
SHIFTS = (0, 14, 28)


def assert_no_piece_shows(result):
    texts = [result.output, *contents(result.out)]
    pieces = [TOKEN[start : start + 8] for start in range(len(TOKEN) - 7)]
    assert [piece for piece in pieces if any(piece in text for text in texts)] == []
    assert any("***" in text for text in texts), result


def test_no_piece_of_a_token_survives_a_cut_in_what_a_test_leaves(project):
    long = "'.' * (300 + shift) + token() * 5000 + '.' * shift"
    bodies = {
        "stray": "subprocess.Popen(['sh', '-c', 'sleep 30; :', '.' * shift + token() * 50])",
        "traceback": f"raise RuntimeError({long})",
        "skip": f"pytest.skip({long})",
    }
    write(
        project,
        "test_a.py",
        "def token(): return os.environ['API_TOKEN']",
        f"pytestmark = pytest.mark.parametrize('shift', {SHIFTS})",
        *(f"def test_{name}(shift): {body}" for name, body in bodies.items()),
    )
    result = project.pytest(env={"API_TOKEN": TOKEN})
    assert_no_piece_shows(result)
    (strays,) = (note for note in result.summary["notes"] if "sleep 30" in note)
    assert "***" in strays
    assert "***" in result.case("test_traceback[0]").text
    assert "***" in result.case("test_skip[0]").message + result.case("test_skip[0]").text


def test_no_piece_of_a_token_survives_a_cut_in_a_gtest_message(project):
    source = """
    #include <gtest/gtest.h>
    void leak(int shift) {
      std::string text(shift, '.');
      for (int n = 0; n < 50; n++) text += getenv("API_TOKEN");
      FAIL() << text;
    }
    """
    tests = "".join(f"TEST(Leak, By{shift}) {{ leak({shift}); }}" for shift in SHIFTS)
    compile_gtest(source + tests, project.path / "t")
    assert_no_piece_shows(run(project, 'gtest.binaries = ["./t"]', env={"API_TOKEN": TOKEN}))


def test_no_piece_of_a_token_survives_a_cut_in_a_steps_last_words(project):
    project.write("say.py", "import os\nprint(os.environ['API_TOKEN'] * 60_000)\nexit(1)")
    configure(project, 'suites = ["good"]\nsetup = [{ run = ["python", "say.py"] }]')
    assert_no_piece_shows(job(project, env={"API_TOKEN": TOKEN}))


def test_no_piece_of_a_token_survives_a_cut_in_another_tools_report(project):
    elements = (
        '<failure message="{}"/>',
        "<failure>{}</failure>",
        "<failure/><system-out>{}</system-out>",
        '<properties><property name="url" value="{}"/></properties>',
    )
    texts = ["." * shift + TOKEN * 5000 + "." * shift for shift in SHIFTS]
    bodies = [element.format(text) for element in elements for text in texts]
    cases = [f'<testcase name="t{n}">{body}</testcase>' for n, body in enumerate(bodies)]
    project.write("theirs.xml", f"<testsuite>{''.join(cases)}</testsuite>")
    assert_no_piece_shows(project.rigrun("report.gate", "theirs.xml", env={"API_TOKEN": TOKEN}))


@pytest.mark.parametrize(("other", "new"), [("pass", 0), ("assert 0", 1)])
def test_ids_that_differ_only_in_a_secret_are_judged_apart(project, other, new):
    secrets = {"BOS_TOKEN": "<|begin_of_text|>", "EOS_TOKEN": "<|close_of_text|>"}
    write(
        project,
        "test_a.py",
        "@pytest.mark.parametrize('word', [os.environ['BOS_TOKEN'], os.environ['EOS_TOKEN']])",
        "def test_word(word):\n if word == os.environ['BOS_TOKEN']: pytest.fail('wrong')",
        f" {other}",
    )
    project.write("known.toml", entry(f"test_a.py::test_word[{secrets['BOS_TOKEN']}]"))
    results = [project.pytest("--known", "known.toml", env=secrets)]
    for flags in ([], ["--known", "known.toml"]):
        for env in (secrets, {}):
            out = f"gated-{len(results)}"
            results.append(project.rigrun("report.gate", "out", *flags, env=env, out=out))
    for result in results:
        findings = [len(result.summary[kind]) for kind in ("new", "known", "fixed")]
        assert (result.code, result.counts["total"], findings) == (new, 2, [new, 1, 0]), result
    files = contents(project.path.parent / "cache", *(result.out for result in results))
    assert not any("_of_text" in text for text in (*files, *(r.output for r in results)))


def test_a_journals_excuse_stays_with_its_case_among_ids_that_are_masked_alike(project):
    secrets = {"EOS_TOKEN": "<|endoftext|>", "PAD_TOKEN": "<|padding|>"}
    words = [secrets["EOS_TOKEN"], "plain", secrets["PAD_TOKEN"]]
    test = "def test_word(word): assert 'end' not in word"
    write(project, "test_a.py", f"@pytest.mark.parametrize('word', {words})", test)
    project.write("known.toml", entry(f"test_a.py::test_word[{words[0]}]"))
    assert project.pytest("--known", "known.toml", env=secrets).code == 0
    assert project.run("rigrun", "report.gate", "out/journal.jsonl").code == 0


def test_dropping_a_colour_code_does_not_put_a_secret_together(project):
    test = r"def test_grep(): t = os.environ['API_TOKEN']; pytest.fail(t[:4] + '\x1b[m' + t[4:])"
    write(project, "test_a.py", test)
    result = project.pytest(env={"API_TOKEN": TOKEN})
    reports = [path.read_text() for path in result.out.glob("*.*")]
    assert not any(TOKEN[4:] in text for text in (result.output, *reports))


def test_a_secret_that_the_shell_must_quote_is_masked_in_commands(project):
    write(project, "test_a.py", "def test_fails(): assert 0")
    secret = "hunter2's-secret"
    result = project.pytest("--", "-o", f"x={secret}", env={"MY_PASSWORD": secret})
    assert "reproduce:" in result.output
    assert not any("hunter2" in text for text in (result.output, *contents(result.out)))


def test_azures_keys_are_masked_and_its_accounts_name_is_not(project):
    env = {f"AZURE_STORAGE_{name}": f"value-of-{name}" for name in ("KEY", "SAS_KEY", "ACCOUNT")}
    write(project, "test_a.py", f"def test_a(): assert 0, [os.environ[k] for k in {list(env)}]")
    assert "['***', '***', 'value-of-ACCOUNT']" in project.pytest(env=env).case("test_a").message
