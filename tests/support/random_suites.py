"""Seeded random suites for the property tests."""

from support.suites import entry

IDS = ["*", "+", "a*", "ab", "[", "]", "[a]", "a", "?", "[*]", "a.b", "a b", "a/b", "é", "<&>"]
FATES = {
    "passes": "pass",
    "skips": "pytest.skip('not here')",
    "fails": "assert 0",
    "crashes": "os.abort()",
    "measures": "record_property('metric:loss', float(os.environ.get('LOSS', 1)))",
}


def random_suite(project, chance, name):
    """Write a suite with random fates, known failures and limits, and return its table.

    About half of these suites pass. The others mostly fail for a single reason, so that a gate
    which loses that reason turns green.
    """
    lines, known, fates = ["import os, pytest"], [], []
    for number in range(3):
        ids = chance.sample(IDS, 5)
        chosen = chance.choices(list(FATES), [4, 1, 2, 1, 1], k=len(ids))
        lines += [
            f"@pytest.mark.parametrize('fate', {[FATES[fate] for fate in chosen]}, ids={ids})",
            f"def test_{number}(fate, record_property): exec(fate)",
        ]
        for test, fate in zip(ids, chosen, strict=True):
            test = f"{name}/test_{name}.py::test_{number}[{test.encode('unicode_escape').decode()}]"
            if fate in ("fails", "crashes") or chance.random() < 0.1:
                keys = ["crash = true"] if fate == "crashes" else []
                known.append(entry(test.replace("\\", "\\\\"), *keys))
        fates += chosen
    skipped = fates.count("skips")
    limits = {"min_tests": len(fates) - skipped, "max_skipped": skipped}
    match chance.choice(["none", "none", "none", "unknown", "crash", "min_tests", "max_skipped"]):
        case "unknown":
            known = chance.sample(known, len(known) // 2)
        case "crash":
            known = [each.replace("crash = true", "") for each in known]
        case "min_tests":
            limits["min_tests"] += 1
        case "max_skipped":
            limits["max_skipped"] = max(skipped - 1, 0)
    project.write(f"{name}/test_{name}.py", "\n".join(lines))
    project.write(f"{name}/known.toml", "".join(known))
    keys = {"pytest": [name], "device": "cpu", "known": f"{name}/known.toml"} | limits
    return f"[suites.{name}]\n" + "".join(f"{key} = {value!r}\n" for key, value in keys.items())
