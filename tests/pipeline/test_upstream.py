"""The configurations in ci/upstream/, each in a small stand-in for its project's checkout.

Every stand-in has the upstream job's flaws planted in it, where a checkout can hold them.
"""

import json
import shutil
import sys

import pytest

from support import kit, standins
from support.harness import ROOT, need
from support.kit import verdicts

PASS = "def test_it(): ..."
FAIL = "def test_it(): assert False"
LOG_PIP = """
import json, os, sys
with open(os.environ["PIP_CALLS"], "a") as file:
    print(json.dumps([sys.argv[3:], os.environ.get("PIP_EXTRA_INDEX_URL")]), file=file)
if version := sys.argv[-1].partition("flash-attn==")[2]:
    broken = version == os.environ.get("BROKEN")
    with open("flash_attn.py", "w") as file:
        file.write("raise ImportError('undefined symbol')" if broken else f"__version__ = {version!r}")
"""  # noqa: E501


def check_out(project, name, files, at="."):
    """A checkout in which `python -m pip` only records its orders."""
    for path, content in files.items():
        project.write(path, content, executable=content.startswith("#!"))
    project.path = project.path / at
    project.out = project.path / "out"
    project.write("rigrun.toml", (ROOT / f"ci/upstream/{name}.toml").read_text())
    project.write("pip.py", LOG_PIP)
    project.env["PIP_CALLS"] = str(project.path / "pip-calls")


def test_transformer_engine_runs_its_tests_and_a_broken_back_end_fails(project):
    standins.nvidia(project, 1)
    standins.script(project, "mpicxx", "")
    test = """
        import os, pytest
        def test_flash():
            pytest.importorskip("flash_attn", exc_type=ImportError)
        def test_unfused():
            assert os.environ["NVTE_TORCH_COMPILE"] == "0"
            assert [os.getenv(f"NVTE_FLASH_ATTN_V{n}", "1") for n in "234"] == ["1", "0", "0"]
    """
    files = {
        "tests/pytorch/attention/test_attention.py": test,
        "tests/pytorch/test_sanity_import.py": "",
    }
    check_out(project, "transformer-engine", files)
    project.env["PYTHONDONTWRITEBYTECODE"] = "1"  # flash_attn.py is replaced within a second.
    install = ("--install", "touch libtransformer_engine.so")
    result = project.rigrun("ci.attention", *install, env={"BROKEN": "2.7.3"})
    assert result.code == 3, result
    assert "undefined symbol" in result.summary["problems"][0]["text"]
    assert verdicts(result)["te-attention-flash-2.8.3"] == "passed"
    assert (result.counts["passed"], result.counts["errored"]) == (2, 1)


def test_torchtitan_goes_on_after_a_failure_and_a_script_that_ran_nothing_fails(project):
    standins.nvidia(project, 8)
    tests = "torchtitan/experiments/graph_trainer/tests"
    integration = """
        import argparse, os
        parser = argparse.ArgumentParser()
        for name in ("output_dir", "--test_suite", "--gpu_arch_type", "--ngpu"):
            parser.add_argument(name)
        args = parser.parse_args()
        assert len(os.environ["CUDA_VISIBLE_DEVICES"].split(",")) == int(args.ngpu)
        os.makedirs(f"{args.output_dir}/run/checkpoint")
        for name in ("checkpoint/weights", "trace"):
            open(f"{args.output_dir}/run/{name}", "w")
        print("===== [run] end of output (rc=0) =====")
    """
    numerics = """
        class TestGraphTrainerNumerics:
            def test_moe(self): assert False
            def test_dense(self): ...
        class TestGraphTrainerAutoParallelNumerics:
            def test_off(self): __import__("pytest").skip("disabled")
    """
    files = {
        f"{tests}/integration_tests.py": integration,
        f"{tests}/run_precompile_tests.py": "print('No precompile tests were run')",
        f"{tests}/test_numerics.py": numerics,
        f"{tests}/test_bitwise_deterministic.py": PASS,
    }
    check_out(project, "torchtitan", files)
    flags = ("--nightly-index", "file:///nightly", "--upload", "kept", "--workers", "1")
    result = project.rigrun("ci.graph-trainer", *flags, env={"PIP_EXTRA_INDEX_URL": "file:///cpu"})
    assert result.code == 1, result
    assert list(verdicts(result).values()) == [
        "passed",
        "failed",
        "failed",
        *["passed"] * 2,
        "failed",
    ]
    assert len(result.cases) == 6
    assert json.loads(project.read("pip-calls")) == [["--pre", "--upgrade", "torch"], ""]
    assert {p.name for p in project.path.glob("kept/*/training/run/*")} == {"trace"}


def test_torchtitans_precompile_script_passes_on_what_its_trainer_prints(project):
    standins.nvidia(project, 8)
    script = """
        import logging
        logging.getLogger().info("Training step for deepseek_v3")
        print("[rank0]:[titan] root - INFO - Training completed")
    """
    tests = "torchtitan/experiments/graph_trainer/tests"
    check_out(project, "torchtitan", {f"{tests}/run_precompile_tests.py": script})
    result = project.rigrun("run", "titan-precompile")
    assert result.code == 0, result


def test_paddle_auto_parallel_uploads_its_logs_and_a_second_abort_fails(project, bucket):
    standins.nvidia(project, 2)
    script = r"""
        mkdir -p "$work_dir/../workspace/case_logs"
        cat ../workspace/PaddleNLP/fix built >"$work_dir/../workspace/case_logs/$1.log"
        echo -e "\033[31m ---- total tests :  3 \033"
        [ -z "$ABORTS" ] || echo -e "\033[32m ---- exit 250 test  :  1 \033\n\tllama(exit 250)"
        echo -e "\033[32m ---- all cases Success  \033"
    """
    nlp = project.path / "nlp"
    pin, pick = kit.commit(nlp, {"a": ""}), kit.commit(nlp, {"fix": "picked "})
    files = {"Paddle/ci/auto_parallel/ci_auto_parallel.sh": script}
    check_out(project, "paddle-auto-parallel", files, at="Paddle")
    env = {"PR_ID": "5", "COMMIT_ID": "abc"}
    with kit.serve_files({"build": kit.tar({"built": "unpacked"})}) as url:
        flags = ["--wheel=w", "--bucket=logs", f"--build={url}/build", f"--nlp-source={nlp}"]
        flags += [f"--nlp-pin={pin}", f"--nlp-picks={pick}"]
        result = project.rigrun("ci.auto-parallel", *flags, env=env)
        assert result.code == 0, result
        assert bucket.read("PR/Auto-Parallel/5/abc")["logs/w.log"] == b"picked unpacked"
        assert not list((project.path / "../workspace").iterdir())
        assert project.rigrun("ci.auto-parallel", *flags, env=env | {"ABORTS": "2"}).code == 1


def fetch_upstream(project):
    kit.git(
        project.path, "update-ref", "refs/remotes/upstream/dev", kit.commit(project.path, {"a": ""})
    )
    return {"AGILE_COMPILE_BRANCH": "dev"}


def test_paddle_distributed_does_not_pass_on_a_diff_that_failed(project):
    standins.nvidia(project, 2)
    script = """
        changed=$(git diff --numstat upstream/$AGILE_COMPILE_BRANCH | cut -f3)
        [ "$changed" ] && echo " ---- all case Success" || echo " Changed Not CI case, Skips"
    """
    check_out(project, "paddle-distributed", {"ci/auto_parallel/ci_distributed_stable.sh": script})
    with kit.serve_files({"disabled": b""}) as url:
        command = ("ci.distributed", "--ut=auto_parallel", f"--disabled={url}/disabled")
        assert project.rigrun(*command, env=fetch_upstream(project)).code == 0
        for branch in ("", "unfetched"):
            result = project.rigrun(*command, env={"AGILE_COMPILE_BRANCH": branch})
            assert (result.code, "diff against upstream/" in result.output) == (3, True), result


def test_paddle_distributed_runs_all_ten_fa_tests_and_the_llm_tests_and_exits_8(project):
    need(shutil.which("ctest"), "ctest")
    standins.nvidia(project, 2)
    fa = """block_multihead_attention block_multihead_attention_gqa fused_weight_only_linear_pass
        fused_flash_attn_pass fused_multi_transformer_op fused_multi_transformer_int8_op
        flash_attention flash_attention_deterministic flashmask fused_gate_attention_op""".split()  # noqa: SIM905
    gpups = ["conv2d_op", "conv2d_transpose_op", "conv3d_op", "dist_fuse_resunit_pass", "tcp_store"]
    programs = dict.fromkeys(fa + gpups, "true") | dict.fromkeys(["disabled", "unlisted"], "false")
    listed = "|\\\n".join(f"^test_{name}$" for name in [*gpups, "disabled"])
    files = {
        "build/CTestTestfile.cmake": "\n".join(
            f"add_test(test_{name} {shutil.which(program)})" for name, program in programs.items()
        ),
        "tools/gpups_test.sh": f'parallel_list="{listed}"',
        "ci/auto_parallel/ci_distributed_stable.sh": "echo ' ---- all case Success'",
    }
    check_out(project, "paddle-distributed", files)
    nlp = {"PaddleNLP/tests/llm/test_lora.py": FAIL, "PaddleNLP/tests/llm/test_gradio.py": FAIL}
    env = kit.github(project, title="[CINN] skip me") | {"MODELS_PASSWORD": "open-sesame"}
    env |= fetch_upstream(project)
    with kit.serve_files({"disabled": b"test_disabled\n", "nlp": kit.tar(nlp, "w:gz")}) as url:
        flags = (f"--disabled={url}/disabled", f"--nlp={url}/nlp", "--workers=1")
        install = "--nlp-install=echo unzip with $MODELS_PASSWORD"
        result = project.rigrun("ci.distributed", *flags, install, env=env)
    assert result.code == 8, result
    assert [cell["counts"]["passed"] for cell in result.summary["cells"]] == [5, 10, 0, 1]
    assert [finding["test"] for finding in result.summary["new"]] == [
        "tests/llm/test_lora.py::test_it"
    ]
    assert "unzip with ***" in result.output


@pytest.fixture
def xpu(project):
    """Runs `ci.xpu` in pytorch/third_party/torch-xpu-ops."""
    ops = "third_party/torch-xpu-ops"
    torch = """
        from types import SimpleNamespace as Of
        __config__, xpu = Of(show=str), Of(device_count=int)
        distributed = Of(is_xccl_available=lambda: True)
    """
    listed = "import os\ndef test_add(): assert os.environ['PYTORCH_TEST_WITH_SLOW']\n"
    listed += "assert 'PYTORCH_ENABLE_XPU_FALLBACK' not in os.environ\n"
    listed += "def test_hangs(): assert False"
    files = {
        f"{ops}/torch/__init__.py": torch,
        f"{ops}/torch/utils/collect_env.py": "",
        f"{ops}/.github/scripts/env.sh": "export ONEAPI=sourced",
        f"{ops}/test/regressions/test_a.py": "import os\ndef test_it(): os.environ['ONEAPI']",
        f"{ops}/test/regressions/test_operation_on_device_1.py": PASS,
        f"{ops}/test/xpu/skip_list_common.py": 'skip_dict = {"test_ops_xpu.py": ("hangs",)}',
        f"{ops}/test/xpu/test_ops_xpu.py": listed,
        f"{ops}/test/xpu/test_decomp_xpu.py": f"def test_bincount(): ...\n{FAIL}",
        f"{ops}/test/xpu/extended/skip_list_common.py": 'skip_dict = {"test_ops_xpu.py": "hangs"}',
        f"{ops}/test/xpu/extended/test_ops_xpu.py": listed,
        f"{ops}/test/xpu/skip_list_dist.py": 'skip_dict = {"../../../../test/test_c10d.py": None}',
        "test/test_c10d.py": "import os\ndef test_cut_off(): os._exit(0)",
        "test/run_test.py": "import sys; print(*sys.argv, '3 passed'); sys.exit(1)",
        **dict.fromkeys(["test/inductor/test_a.py", "test/xpu/test_b.py", "test/test_xpu.py"], ""),
        "build/bin/test_xpu_empty": "#!/bin/sh",
    }
    check_out(project, "torch-xpu-ops", files, at=ops)
    python = ("--python", f"3.{sys.version_info.minor}", "--workers", "1")
    return lambda scopes, **env: project.rigrun("ci.xpu", "--ut", scopes, *python, env=env)


def test_xpu_ops_runs_its_listed_files_without_the_skipped_tests(project, xpu):
    standins.intel(project, cards=1, tiles=1)
    result = xpu("op_regression,op_extended,op_ut")
    assert (result.code, result.summary["excluded"]) == (0, 2), result
    assert [cell["counts"]["passed"] for cell in result.summary["cells"]] == [1, 1, 1, 1]


def test_xpu_ops_device_1_test_needs_two_devices_and_starts_nothing_else(project, xpu):
    standins.intel(project, cards=1, tiles=1)
    assert verdicts(xpu("op_regression_dev1")) == {"xpu-regression-dev1": "broken"}
    standins.intel(project, cards=2, tiles=1)
    assert verdicts(xpu("op_regression_dev1", ZE_AFFINITY_MASK="0")) == {
        "xpu-regression-dev1": "passed"
    }


def test_xpu_ops_hides_no_exit_code_or_empty_log_and_restores_the_sysctl(project, xpu):
    standins.intel(project, cards=2, tiles=1)
    setting = kit.sysctl(project)
    result = xpu("torch_xpu,xpu_distributed")
    assert result.code == 1, result
    assert verdicts(result) == dict.fromkeys(
        ["xpu-gtest", "xpu-torch", "xpu-distributed"], "failed"
    )
    assert "--include inductor/test_a test_xpu xpu/test_b" in result.output
    assert result.outcomes["test_cut_off"] == "errored"
    assert "ptrace_scope is 0 for now" in result.output
    assert setting.read_text() == "1\n"
