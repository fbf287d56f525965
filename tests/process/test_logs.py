"""What tests print is kept on disk, however much it is."""

import resource

from support.faults import write


def test_a_gigabyte_of_output_is_kept_on_disk_and_not_in_memory(project):
    flood = "for _ in range(1024): os.write(1, b'x' * (1 << 20))"
    write(
        project,
        "test_a.py",
        f"def test_flood():\n print('HEAD')\n {flood}\n print('TAIL'); assert 0",
    )
    small = (768 << 20,) * 2
    result = project.pytest(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, small))
    log = project.out / "logs/worker-0.log"
    size = log.stat().st_size
    log.unlink()
    case = result.case("test_flood")
    assert (case.outcome, size > 1 << 30, len(case.text) < 100_000) == ("failed", True, True)
    assert "HEAD\nxxx" in case.text
    assert "xxxTAIL" in case.text
