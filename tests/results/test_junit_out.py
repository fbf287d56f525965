"""The junit.xml that rigrun writes."""

from support.faults import write


def test_any_bytes_make_valid_xml(project):
    write(
        project,
        "test_a.py",
        "def test_noise(record_property):",
        r"    os.write(1, bytes(range(256))); print('\x1b[31mred\x1b[0m \ud800 ]]>')",
        r"    record_property('odd', '\0\udfff'); raise ValueError('\x1b[1mbold\x1b[0m \udc80 \0')",
    )
    case = project.pytest().case("test_noise")
    assert "red ? ]]>" in case.text
    assert case.message.startswith("ValueError: bold ")
    assert "\ufffd[31m" not in case.text
