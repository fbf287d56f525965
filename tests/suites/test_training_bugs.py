"""Each training suite goes red, and says why, under a bug of the kind that it exists to find."""

import re

NUMBER = r"\d[\d.e+-]*"


def assert_caught(found, *, by, saying, passed=0):
    """One failure for each name in ``by``, each with that message, and nothing else amiss."""
    failures, passes = found
    assert (len(failures), passes) == (len(by), passed), failures
    for test in by:
        (message,) = (message for name, message in failures.items() if test in name)
        assert re.search(saying, message), message


def test_gpups_catches_keys_that_are_not_added_up_and_one_wrong_convolution_kernel(plant):
    keys, kernel = plant(
        "gpups",
        duplicate_keys_overwrite="duplicate_keys or missing_keys",
        dilated_kernel_is_mirrored="float32 and (dilated or strided)",
    ).values()
    assert_caught(
        keys, by=["duplicate_keys"], saying=f"the table differs by up to {NUMBER}", passed=1
    )
    assert_caught(kernel, by=["dilated"], saying=f"the output differs by up to {NUMBER}", passed=1)


def test_llm_catches_a_wrong_position_in_the_kv_cache_and_attention_that_is_not_causal(plant):
    cache, attention = plant(
        "llm",
        cache_forgets_position="dense and (cached_logits or logits_match_numpy)",
        attention_sees_the_future="logits_match_numpy",
    ).values()
    assert_caught(
        cache,
        by=["token-by-token", "prompt-then-tokens", "uneven-chunks"],
        saying=f"the cached output differs by up to {NUMBER}",
        passed=1,
    )
    assert_caught(
        attention, by=["[dense]", "[moe]"], saying=f"the output differs by up to {NUMBER}"
    )


def test_auto_parallel_catches_a_dropped_gradient_reduction(plant):
    (found,) = plant("auto-parallel", last_bucket_is_not_reduced="ddp_trains and dense").values()
    assert_caught(
        found,
        by=["test_ddp_trains_like_one_process"],
        saying=f"step 1: gradient of embedding.weight differs by up to {NUMBER}",
    )


def test_graph_trainer_catches_a_pass_that_changes_the_backward_graph(plant):
    selection = "dense and (a_traced_step or aot_eager)"
    (found,) = plant("graph-trainer", pass_swaps_activation=selection).values()
    assert_caught(
        found,
        by=["test_a_traced_step", "test_a_compiled_model"],
        saying=f"step 1: gradient of embedding.weight differs by up to {NUMBER}",
    )


def test_determinism_catches_an_unseeded_dropout_and_traces_one_flipped_bit(plant):
    selection, by = "second_run and dense", ["test_a_second_run_repeats_the_first"]
    dropout, bit = plant(
        "determinism", unseeded_dropout=selection, one_bit_flips=selection
    ).values()
    assert_caught(
        dropout, by=by, saying=f"step 1: loss differs by up to {NUMBER} in 1 of 1 elements"
    )
    assert_caught(
        bit,
        by=by,
        saying=r"step 4: head.weight differs by up to [\d.]+e-(08|09|10) in 1 of 2048 elements",
    )
