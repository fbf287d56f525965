"""The attention suite goes red under a planted bug, and only in the tests that the bug touches."""

# For each bug, a problem that it touches and one that it spares.
WRONG_NUMBERS = {
    "causal_mask_is_off_by_one": ("causal", "full"),
    "default_scale_is_wrong": ("full", "custom_scale"),
    "gqa_heads_are_interleaved": ("gqa", "multi_query"),
}


def select(*problems):
    """These problems in the numerics tests, for each SDPA back end and dtype."""
    ids = " or ".join(f"-{problem}-bug" for problem in problems)
    return f"test_numerics and sdpa and ({ids})"


def test_every_dtype_and_back_end_notices_wrong_numbers_and_the_wrong_back_end(plant):
    selections = {bug: select(*problems) for bug, problems in WRONG_NUMBERS.items()}
    found = plant("attention", **selections, flash_falls_back_on_math=select("causal"))

    for bug, (touched, _) in WRONG_NUMBERS.items():
        failures, passed = found[bug]
        assert (len(failures), passed) == (6, 6), bug
        for name, message in failures.items():
            assert name.endswith(f"-{touched}]"), bug
            assert "output differs from the reference" in message

    failures, passed = found["flash_falls_back_on_math"]
    assert (len(failures), passed) == (3, 3)
    for name, message in failures.items():
        assert ("sdpa_flash" in name, "sdpa_flash did not run" in message) == (True, True)
