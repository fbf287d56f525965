"""The operator suites go red under wrong kernels, each in the test that exists to find it."""


def failures(plant, suite, selection):
    """Each failed test's message, by the test's name."""
    failed, passed = plant(suite, wrong_cpu_kernels=selection)["wrong_cpu_kernels"]
    assert passed > 0
    return failed


def test_op_regression_finds_a_lost_tail_ignored_strides_and_a_wrong_constant(plant):
    selection = "([tanh- or .silu- or [sin- or [cos-) and not (int32 or complex64)"
    found = failures(plant, "op-regression", selection)

    assert "Tensor-likes are not close" in found.pop(
        "test_elementwise_operator_matches_numpy[sin-float64]"
    )
    large = "test_a_large_transposed_input_is_covered_to_its_last_element"
    assert found.keys() == {
        name
        for dtype in ["float32", "float16", "bfloat16"]
        for name in [
            f"{large}[tanh-{dtype}]",
            f"{large}[nn.functional.silu-{dtype}]",
            f"test_gaps_between_elements_are_not_read[nn.functional.silu-{dtype}]",
        ]
    }
    assert all("differs from the reference" in message for message in found.values())


def test_op_extended_finds_a_wrong_backward_kernel(plant):
    selection = "test_gradients_match and (gelu or relu)"
    found = failures(plant, "op-extended", selection)

    message = found.pop("test_gradients_match_finite_differences[nn.functional.gelu-float64]")
    assert "Jacobian mismatch" in message
    assert not found
