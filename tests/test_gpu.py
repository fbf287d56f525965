"""What only a real NVIDIA GPU can show. These need torch beside pytest, and skip without either."""

import importlib.util
import shutil

import pytest

from support.planted import explain

pytestmark = pytest.mark.skipif(
    not (shutil.which("nvidia-smi") and importlib.util.find_spec("torch")),
    reason="needs an NVIDIA GPU, and torch in this environment",
)

POISON = """
import pytest, torch
{at_import}
@pytest.mark.parametrize("i", range(20))
def test_index(i):
    values = torch.zeros(4, device="cuda")[torch.tensor([99 if i == 7 else 0], device="cuda")]
    {wait}
"""


@pytest.mark.parametrize(
    ("at_import", "wait", "started"),
    [
        ("assert torch.cuda.is_available()", "values.item()", False),
        ("assert torch.cuda.device_count() == 1", "", False),
        ("torch.zeros(1, device='cuda')", "values.item()", True),
        ("torch._C._cuda_getDeviceCount()", "", True),
    ],
)
def test_one_device_side_assert_among_20_tests_is_one_failure(project, at_import, wait, started):
    project.write("test_a.py", POISON.format(at_import=at_import, wait=wait))
    result = project.pytest("--device", "cuda", "--workers", "1")
    assert result.counts == {"total": 20, "passed": 19, "failed": 1, "errored": 0, "skipped": 0}
    assert result.found("new") == ["test_index[7]"]
    if started:
        assert "each worker collects for itself" in result.output, result
    assert "no health check ran" not in result.output


def test_an_illegal_access_from_another_framework_is_one_failure(project):
    pytest.importorskip("cupy")
    project.write(
        "test_a.py",
        """
        import cupy
        def test_wild():
            source = 'extern "C" __global__ void wild() { *(int*)8 = 1; }'
            cupy.RawKernel(source, "wild")((1,), (1,), ())
        def test_after(): assert cupy.ones(4).sum() == 4
        """,
    )
    result = project.pytest("--device", "cuda", "--workers", "1")
    assert result.outcomes == {"test_wild": "failed", "test_after": "passed"}


def test_a_test_that_runs_out_of_shared_memory_runs_again_alone(project):
    project.write(
        "test_a.py",
        """
        import os, time, pytest, torch
        @pytest.mark.parametrize("i", range(2))
        def test_big(i):
            try:
                size = torch.cuda.mem_get_info()[1] * 6 // 10
                held = torch.empty(size, dtype=torch.uint8, device="cuda")
            finally:
                open(f"tried-{i}", "w").close()
            while not os.path.exists(f"tried-{1 - i}"): time.sleep(0.1)
        """,
    )
    result = project.pytest("--device", "cuda", "--workers", "2", "--timeout", "60")
    assert result.counts["passed"] == 2
    assert "ran again alone" in result.output


def test_a_rank_gets_a_working_nccl_rendezvous_for_each_test(project):
    project.write(
        "test_a.py",
        """
        import os, pytest, torch, torch.distributed as dist
        @pytest.mark.parametrize("i", range(2))
        def test_reduce(i):
            dist.init_process_group(os.environ["RIGRUN_BACKEND"])
            assert dist.get_backend() == "nccl"
            dist.all_reduce(torch.ones(1, device="cuda"))
            dist.destroy_process_group()
        """,
    )
    assert project.pytest("--device", "cuda", "--ranks", "1", "--workers", "1").code == 0


def test_questions_at_import_get_a_new_processs_answers_and_the_workers_are_forked(project):
    project.write(
        "test_a.py",
        """
        import pytest, torch
        from torch import cuda
        CARD = cuda.get_device_properties(cuda.current_device())
        def ask(): return cuda.get_device_capability(), cuda.is_bf16_supported(), CARD.name
        ASKED = ask()
        @pytest.mark.parametrize("i", range(4))
        def test_same(i):
            assert cuda.is_initialized() and ask() == ASKED
            assert type(CARD) is type(cuda.get_device_properties(0)) and CARD.uuid
            assert torch.ones(8, 8, device="cuda").matrix_power(2)[0, 0] == 8
        """,
    )
    result = project.pytest("--device", "cuda", "--workers", "2")
    assert (result.counts["passed"], "collects for itself" in result.output) == (4, False), result


def test_jax_is_forked_and_shares_the_device(project):
    if not importlib.util.find_spec("jax"):
        pytest.skip("needs JAX")
    project.write(
        "test_a.py",
        """
        import jax, pytest
        @pytest.mark.parametrize("i", range(4))
        def test_sum(i):
            assert jax.numpy.ones(8).sum() == 8
            assert jax.devices("gpu")[0].memory_stats()["pool_bytes"] < 1 << 30
        """,
    )
    result = project.pytest("--device", "cuda", "--workers", "4")
    assert (result.counts["passed"], "collects for itself" in result.output) == (4, False), result


KERNELS = """
import torch, triton, triton.language as tl

@triton.jit
def fill(out, stride, BLOCK: tl.constexpr):
    offsets = tl.arange(0, BLOCK).to(tl.int64)
    tl.store(out + offsets * stride, offsets.to(tl.float32))

def test_store():
    out = torch.zeros(128, device="cuda")
    fill[(1,)](out, 1 << 28, BLOCK=128)
    assert out.sum().item() > 0

def test_index():
    torch.zeros(4, device="cuda")[torch.tensor([99], device="cuda")].item()
"""


def test_explain_names_the_line_of_a_store_out_of_bounds_in_a_triton_kernel(project):
    if not (importlib.util.find_spec("triton") and shutil.which("compute-sanitizer")):
        pytest.skip("needs Triton and compute-sanitizer")
    path = project.write("test_a.py", KERNELS)
    project.pytest("--device", "cuda")
    store, index = explain(project).values()
    assert (store["cause"], store["culprit"]) == ("kernel", f"fill at {path}:6")
    assert (index["cause"], "IndexKernel.cu:" in index["culprit"]) == ("kernel", True)
