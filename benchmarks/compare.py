"""Run rigrun beside its peers on the same workloads, and print the times.

    nox -s benchmarks -- [ROW ...] [--device cuda] [--interpreter PYTHON] [--repeats N]
                         [--liger CHECKOUT] [--brief]

Every command shares one warm bytecode cache, so that none of rigrun's gain comes from its own.
"""

import argparse
import dataclasses
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, nullcontext
from pathlib import Path

import stored_runs
import workloads
from measure import RIGRUN, Argv, Bench, Differs

Figures = Iterator[tuple[str, float]]
ROWS: dict[str, Callable[[Bench], Figures]] = {}
CORES = len(os.sched_getaffinity(0))
# Every mode on a small machine. A large one tries worker counts, in the mode that balances best.
XDIST = (
    [(CORES, mode) for mode in ("load", "loadfile", "worksteal")]
    if CORES < 8
    else [(workers, "worksteal") for workers in (CORES // 4, CORES // 2, CORES)]
)
QUICK = """rms_norm layer_norm swiglu geglu rope kl_div softmax group_norm jsd cross_entropy
embedding tvd poly_norm sparsemax fused_add_rms_norm"""
SUITES = "attention,graph-trainer,op-regression,auto-parallel,determinism,llm,gpups"
GPU_ROWS = ("quick", "tuned", "jax", "memory", "overlap")
"""These run only when they are named."""


def row(function: Callable[[Bench], Figures]) -> Callable[[Bench], Figures]:
    ROWS[function.__name__] = function
    return function


def ours(bench: Bench, *flags: str) -> Figures:
    yield "rigrun, first run", bench.rigrun(*flags, first=True)
    yield "rigrun, with history", bench.rigrun(*flags, first=False)
    yield from profile(bench)


def profile(bench: Bench) -> Figures:
    return ((f"    {phase}", figure) for phase, figure in bench.profile().items())


def against_pytest(bench: Bench) -> Figures:
    bench.run(bench.pytest("--collect-only"))
    yield from ours(bench)
    yield "pytest", bench.median(bench.pytest())
    yield from bench.xdist(XDIST)


@row
def clean(bench: Bench) -> Figures:
    workloads.operators(bench.folder)
    yield from against_pytest(bench)


@row
def crashes(bench: Bench) -> Figures:
    workloads.operators(bench.folder, crashes=6)
    bench.run(bench.pytest("--collect-only"))
    yield from ours(bench)
    # Under loadfile, xdist hands a crashed test out again for ever.
    yield from bench.xdist([setting for setting in XDIST if setting[1] != "loadfile"])


@row
def isolate(bench: Bench) -> Figures:
    workloads.operators(bench.folder)
    bench.run(bench.pytest("--collect-only"))
    yield from ours(bench, "--isolate", "file")
    yield f"a process for each file, {CORES} at once", bench.file_by_file(CORES)
    yield "a process for each file, in turn", bench.file_by_file(1)


@row
def networkx(bench: Bench) -> Figures:
    """A suite that other people wrote."""
    packages = ("centrality", "community", "flow", "shortest_paths", "tree")
    bench.args = ("--pyargs", *(f"networkx.algorithms.{package}" for package in packages))
    yield from against_pytest(bench)


@row
def attention(bench: Bench) -> Figures:
    """Each run starts with empty compiler caches, as a CI job does."""
    bench.args = (str(Path(__file__).parent.parent / "suites/attention"),)
    caches = {name: str(bench.folder / "out/cache") for name in ("TORCHINDUCTOR", "TRITON")}
    bench.env |= {f"{name}_CACHE_DIR": path for name, path in caches.items()}
    bench.env |= {"RIGRUN_DEVICE": bench.device, "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    bench.run(bench.pytest("-m", "smoke"))
    yield from ours(bench)
    yield "pytest", bench.median(bench.pytest())


def in_liger(bench: Bench, *args: str) -> None:
    if not bench.liger:
        raise SystemExit("this row needs --liger, a checkout of linkedin/Liger-Kernel")
    shutil.copytree(bench.liger, bench.folder, dirs_exist_ok=True)
    bench.args = ("-p", "no:benchmark", *args)
    bench.env["HF_HUB_OFFLINE"] = "1"


@row
def quick(bench: Bench) -> Figures:
    """865 of Liger-Kernel's tests. A first run fills the caches, unless they are full already."""
    files = (f"test/transformers/test_{name}.py" for name in QUICK.split())
    in_liger(bench, *files, "-k", "not dtensor and not mixtralexperts")
    bench.env.setdefault("TRITON_CACHE_DIR", str(bench.folder / "triton"))
    yield from ours(bench)
    yield "  forked", not bench.says("collects for itself")
    yield from bench.xdist(XDIST)


@row
def tuned(bench: Bench) -> Figures:
    """Eight of Liger-Kernel's tests, which between them tune two kernels for four sizes."""
    in_liger(bench, "test/transformers/test_dyt.py::test_liger_dyt_correctness")
    bench.env.pop("TRITON_CACHE_DIR", None)
    bench.run(bench.pytest("--collect-only"))
    first = bench.rigrun("--caches", "keep", first=True)
    yield "rigrun --caches keep, first run", first
    yield from profile(bench)
    yield "rigrun --caches keep, later runs", bench.rigrun("--caches", "keep", first=False)
    yield from profile(bench)
    # Plain pytest takes minutes. It gets only as long as rigrun's first run.
    stopped = ("timeout", "--signal=INT", f"{first:.1f}", *bench.pytest())
    try:
        yield "pytest", bench.timed_tests(stopped, TRITON_CACHE_DIR=str(bench.folder / "triton"))
    except Differs as differs:  # It may have written no report. output.log shows how far it got.
        yield "pytest, without passing them all", differs.seconds


@row
def jax(bench: Bench) -> Figures:
    workloads.matmuls(bench.folder)
    bench.run(bench.pytest("--collect-only"))
    yield from ours(bench)
    yield "pytest", bench.median(bench.pytest())


@row
def memory(bench: Bench) -> Figures:
    query = ("nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits")
    total = int(subprocess.check_output(query).split()[0])
    yield "lower bound", workloads.large_and_small(bench.folder, total, min(CORES, 16))
    bench.run(bench.pytest("--collect-only"))
    yield from ours(bench)
    yield "  second runs with history", bench.says("is to run again")
    one = dataclasses.replace(bench, expected=Counter())
    alone = one.rigrun("--only", "test_memory.py::test_hold[1]", first=False)
    yield "start-up: one small test, less its half second", alone - 0.5
    yield from profile(one)


@row
def overlap(bench: Bench) -> Figures:
    """The seven bundled suites, once each way, with no history and empty compiler caches."""
    where = ("--interpreter", bench.python, "--device", bench.device, "--out", "out")
    argv = (*RIGRUN, "run", SUITES, *where, "--caches", "fresh")
    imports = (
        "import torch._inductor.compile_fx, torch.distributed.fsdp, torch.distributed.pipelining"
    )
    bench.run((bench.python, "-c", imports))
    yield "--overlap", bench.timed_tests((*argv, "--overlap"), RIGRUN_CACHE_DIR=f"{bench.folder}/1")
    yield "in turn", bench.timed_tests(argv, RIGRUN_CACHE_DIR=f"{bench.folder}/2")


def on_eight_devices(bench: Bench, widths: tuple[int, ...]) -> Figures:
    yield "lower bound", workloads.sleepers(bench.folder, widths)
    workloads.eight_devices(bench.folder)
    bench.env["PATH"] = f"{bench.folder}{os.pathsep}{bench.env['PATH']}"
    bench.device = "cuda"
    yield from ours(bench, "--workers", "8")


@row
def skewed(bench: Bench) -> Figures:
    yield from on_eight_devices(bench, (1,))


@row
def mixed(bench: Bench) -> Figures:
    yield from on_eight_devices(bench, (1, 2, 4, 8))


@row
def ranks(bench: Bench) -> Figures:
    tests = workloads.two_ranks(bench.folder)
    bench.run(bench.pytest("--collect-only"))
    yield from ours(bench, "--ranks", "2")
    launch = (bench.python, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2")
    # Both ranks write the same report, and the later one stays.
    commands = [
        (*launch, "--local-addr=127.0.0.1", *bench.pytest(test, report=str(number))[1:])
        for number, test in enumerate(tests)
    ]
    yield "a torchrun for each", bench.timed_tests(*commands)


@row
def polluter(bench: Bench) -> Figures:
    """One worker runs the suite, so that both tools have every test to choose from."""
    for place in (400, 1500, 2700):
        culprit, victim = workloads.polluted(bench.folder, place)
        where = ("--interpreter", bench.python, "--device", "cpu", "--out", "failed")
        bench.run((*RIGRUN, "pytest", *where, "--workers", "1"))
        peer = "from detect_test_pollution import main; main()"  # It does not work with -m.
        commands: dict[str, Argv] = {
            "rigrun explain": (*RIGRUN, "explain", "failed"),
            "detect-test-pollution": (
                bench.python,
                "-c",
                peer,
                f"--failing-test={victim}",
                "--tests=.",
            ),
        }
        for name, argv in commands.items():
            (log := bench.folder / "output.log").unlink()
            seconds = bench.time(argv)
            if culprit not in log.read_text():
                raise SystemExit(f"{log.read_text()[-3000:]}\n{name} did not find {culprit}")
            yield f"test {place:,}: {name}", seconds


@row
def trivial(bench: Bench) -> Figures:
    workloads.trivial(bench.folder, 20_000)
    yield from against_pytest(bench)


@row
def scale(bench: Bench) -> Figures:
    for count in (20_000, 200_000):
        workloads.trivial(bench.folder, count)
        each = Bench(bench.folder, bench.python, bench.device, bench.repeats, bench.env)
        yield f"rigrun, {count:,} tests", each.rigrun(first=True)
        yield "  MiB of the supervisor or its largest child", each.peak_mib


def in_turns(bench: Bench, commands: dict[str, Argv], rounds: int) -> Figures:
    """Median times of quick commands. They take turns, so the machine's drift hits all alike."""
    times = [[bench.time(argv) for argv in commands.values()] for _ in range(rounds)]
    return zip(commands, map(statistics.median, zip(*times, strict=True)), strict=True)


@row
def gate(bench: Bench) -> Figures:
    parse = "import xml.etree.ElementTree as E\nfor _, e in E.iterparse('in.xml'): e.clear()"
    for count in (100_000, 200_000, 1_000_000):
        workloads.junit(bench.folder / "in.xml", count)
        commands: dict[str, Argv] = {
            f"iterparse, {count:,} cases": (sys.executable, "-c", parse),
            f"report.gate, {count:,} cases": (*RIGRUN, "report.gate", "in.xml"),
        }
        yield from in_turns(bench, commands, bench.repeats)
        yield "  MiB", bench.peak_mib


@row
def page(bench: Bench) -> Figures:
    """report.html in headless Chromium. Each time lasts until the result has been painted."""
    sys.path.append(str(Path(__file__).parent.parent / "tests"))
    from support.browser import Browser

    workloads.junit(bench.folder / "in.xml", 200_000)
    bench.run((*RIGRUN, "report.gate", "in.xml", "--out", "out"))
    with closing(Browser("chromium", bench.folder / "profile")) as browser:
        actions = {
            "open": lambda: browser.open(bench.folder / "out" / "report.html"),
            "search": lambda: browser.enter("#search", "op_1999"),
            "sort": lambda: browser.enter("#order", "slow"),
            "open a test": lambda: browser.click("#tests .test:first-child > summary"),
        }
        seconds: dict[str, list[float]] = {label: [] for label in actions}
        for label, action in [*actions.items()] * bench.repeats:
            started = time.perf_counter()
            action()
            browser.settled()
            seconds[label].append(time.perf_counter() - started)
    yield from ((label, statistics.median(times)) for label, times in seconds.items())


@row
def known(bench: Bench) -> Figures:
    """Ten times the entries and ten times the cases should take at most ten times as long."""
    for count in (500, 5_000):
        workloads.junit(bench.folder / "in.xml", 10 * count)
        commands: dict[str, Argv] = {}
        for number, shape in enumerate(workloads.WILDCARDS):
            workloads.known(bench.folder / f"{number}.toml", shape, count)
            argv = (*RIGRUN, "report.gate", "in.xml", "--known", f"{number}.toml")
            commands[f"{count:,} entries, {shape}"] = argv
        yield from in_turns(bench, commands, bench.repeats)


@row
def skip_dicts(bench: Bench) -> Figures:
    """Only reading the lists and choosing the tests, which collection would drown."""
    for count in (150, 1_500):
        commands: dict[str, Argv] = {}
        for number, shape in enumerate(workloads.SKIP_DICTS):
            script = workloads.skip_dicts(bench.folder / f"{count}-{number}", shape, count)
            commands[f"{count:,} files, {shape}"] = (sys.executable, str(script))
        yield from in_turns(bench, commands, bench.repeats)
        if len(list(bench.folder.glob(f"{count}-*/correct"))) != len(commands):
            raise SystemExit((bench.folder / "output.log").read_text()[-3000:])


@row
def history(bench: Bench) -> Figures:
    """Each command has an empty cache. What a run reads does not depend on its selection, so it
    runs a test or two: the whole suite's time varies by more than is measured here."""
    tests = stored_runs.write_suite(bench.folder)
    cell = f"pytest-3.{sys.version_info.minor}-cpu"
    records = stored_runs.write_records(bench.folder / "store", cell, tests)
    yield "KiB of a record", records[0].stat().st_size / 1024
    (bench.folder / "test_new.py").write_text("def test_new(): assert False")
    runs = {
        "passing": ((tests[0],), "", ""),
        "a failure": ((tests[0],), "yes", "on the base branch since"),
        "and a new test that fails": ((tests[0], "test_new.py"), "yes", "of the last 50 runs"),
    }
    with stored_runs.in_s3(bench.folder / ".s3", records) as (bucket, env):
        bench.env = {k: v for k, v in bench.env.items() if not k.startswith("AWS_")}
        bench.env |= env | {"RIGRUN_CACHE_DIR": str(bench.folder / "cache")}
        for label, (args, fail, mark) in runs.items():
            times: dict[str, list[float]] = {"none": [], "store": [], bucket: []}
            for address in [*times] * 2 * bench.repeats:
                shutil.rmtree(bench.folder / "cache", ignore_errors=True)
                flags = ("--device=cpu", "--out=out", f"--history={address}", "--history-read-only")
                times[address].append(
                    bench.time((*RIGRUN, "pytest", *flags, "--", *args), FAIL=fail)
                )
                if address != "none" and not (bench.says("20000 tests") and bench.says(mark)):
                    raise SystemExit((bench.folder / "output.log").read_text()[-3000:])
            without, folder, s3 = map(min, times.values())
            yield f"{label}, without history", without
            yield "  added by a folder", folder - without
            yield "  added by S3", s3 - without
        yield "history.show, the folder", bench.time((*RIGRUN, "history.show", "--history=store"))


@row
def startup(bench: Bench) -> Figures:
    """The session runs one trivial test, so plain pytest's time for that is given too."""
    (bench.folder / "test_one.py").write_text("def test_one(): pass")
    (bench.folder / "rigrun.toml").write_text("[suites.own]\npytest = []")
    bench.env["RIGRUN_CACHE_DIR"] = str(bench.folder / "cache")
    session = f"own-3.{sys.version_info.minor}"
    files = {
        "empty": (f"import nox\n@nox.session(python=False, name={session!r})\ndef s(_): pass", ""),
        "rigrun": (
            "import rigrun.sessions\nrigrun.sessions.register()",
            "import rigrun.tasks\nns = rigrun.tasks.collection()",
        ),
    }
    commands: dict[str, Argv] = {}
    for name, (noxfile, tasks) in files.items():
        (bench.folder / f"{name}_nox.py").write_text(noxfile)
        (bench.folder / f"{name}_tasks.py").write_text(tasks)
        nox = (sys.executable, "-m", "nox", "-f", f"{name}_nox.py")
        commands[f"nox -l, {name}"] = (*nox, "-l")
        commands[f"invoke -l, {name}"] = (sys.executable, "-m", "invoke", f"-c{name}_tasks", "-l")
        commands[f"a session, {name}"] = (*nox, "-s", session)
    bench.run(commands["a session, rigrun"])
    (python,) = bench.folder.glob("cache/envs/*/bin/python")
    commands["pytest on that test"] = (str(python), "-m", "pytest")
    yield from in_turns(bench, commands, 7 * bench.repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--interpreter", default=sys.executable, help="needs torch and xdist")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--liger", type=Path, help="a checkout, for the rows quick and tuned")
    parser.add_argument("--brief", action="store_true", help="time first runs only once")
    parser.add_argument("--keep", help="work in this folder, and leave the logs there")
    options = parser.parse_args()
    with nullcontext(options.keep) if options.keep else tempfile.TemporaryDirectory() as scratch:
        env = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
        env.setdefault("PYTHONPYCACHEPREFIX", f"{scratch}/bytecode")
        env |= {"BENCHMARK_DEVICE": options.device, "RIGRUN_LOCK_DIR": f"{scratch}/locks"}
        for name in options.rows or [name for name in ROWS if name not in GPU_ROWS]:
            folder = Path(scratch, name)
            folder.mkdir(parents=True)
            bench = Bench(folder, options.interpreter, options.device, options.repeats, dict(env))
            bench.liger, bench.brief = options.liger, options.brief
            bench.run((*RIGRUN, "pytest", "--out", "out", "--", "--version"))
            print(f"{name} ({options.device}, {CORES} cores)", flush=True)
            for label, figure in ROWS[name](bench):
                print(f"  {label:46} {figure:8.2f}", flush=True)


if __name__ == "__main__":
    main()
