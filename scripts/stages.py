"""The stages of `./dev test`. Each builds what it needs, so any can run alone."""

import functools
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from scripts import builds
from scripts.builds import HOST, build_extension, build_program
from scripts.environment import (
    PYTHON,
    ROOT,
    NotApplicableError,
    StepError,
    need_system_package,
    run,
    shared_folder,
)

STAGES: dict[str, Callable[[], None]] = {}
# Those that run only when they are named: each compiles the engine once more.
BY_NAME: set[str] = set()

# The folders whose tests reach code that differs between instruction sets.
_KERNEL_TESTS = (
    "tests/cells",
    "tests/conv",
    "tests/product",
    "tests/quantization/test_integer_kernels.py",
    "tests/window",
    "tests/math",
    "tests/tensor",
    "tests/properties/test_random_graphs.py",
    "tests/training/test_losses.py",
    "tests/training/test_optimizers.py",
    "tests/nn/test_nn_answers.py",
)
# Those that watch the clock or the process, and so have the machine to themselves.
_SOLITARY_TESTS = (
    "tests/process",
    "tests/control/test_control_flow.py",
    "tests/onnx_io/test_hostile_models.py",
    "tests/properties/test_linear_growth.py",
    "tests/session/test_bounds.py",
    "tests/stream/test_stream_pool.py",
)
_IN_PARALLEL = (f"--numprocesses={min(builds.cores(), 8)}", "--dist=worksteal")
_WHEEL_TESTS = "tests/packaging/test_python_packages.py"
_ACCEPTANCE_TESTS = 55
_OUTSIDE_CHECKS = (
    "test_any_model.py",
    "test_recurrences.py",
    "test_modules.py",
    "test_graphcore.py",
    "test_live_streams.py",
    "test_training_runs.py",
)
# The CPU flag that each precision's dot-product kernels need.
_DOT_PRODUCTS = {
    "avx512_bf16": "bf16",
    "avx512_vnni": "int8",
    "avx_vnni": "int8",
    "asimddp": "int8",
}


def stage(function: Callable[[], None]) -> Callable[[], None]:
    STAGES[function.__name__] = function
    return function


def stage_by_name(function: Callable[[], None]) -> Callable[[], None]:
    BY_NAME.add(function.__name__)
    return stage(function)


def cpp_files(*suffixes: str) -> list[Path]:
    folders = ("include", "src", "python/bindings", "tests", "examples")
    found = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return sorted(path for path in found if path.suffix in suffixes)


def _cpu_flags() -> set[str]:
    return set(Path("/proc/cpuinfo").read_text().split())


@functools.cache
def _instruction_sets() -> list[str]:
    """Those that this CPU runs, the best first."""
    if HOST == "aarch64":
        return ["neon", "baseline"]
    flags = _cpu_flags()
    needs = {
        "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
        "avx2": {"avx2", "fma", "f16c"},
        "baseline": set(),
    }
    return [name for name, features in needs.items() if features <= flags]


def run_pytest(*arguments: str | Path, cwd: Path = ROOT, **env: str) -> None:
    build_extension()
    run(PYTHON, "-m", "pytest", "-q", *arguments, env=env, cwd=cwd)


@functools.cache
def replay_cases() -> Path:
    folder = ROOT / "build" / "replay"
    shutil.rmtree(folder, ignore_errors=True)
    run(PYTHON, "tests/replay/write_cases.py", folder, env={"PYTHONPATH": str(ROOT / "tests")})
    return folder


def cpp_tests(kind: str) -> list[list[str | Path]]:
    """The commands that test a build without Python."""
    return [
        [build_program(kind, "recurra_tests"), "--gtest_brief=1"],
        [build_program(kind, "recurra_replay"), replay_cases()],
    ]


def _shared() -> Path:
    if folder := shared_folder():
        return folder
    raise NotApplicableError("there is no ../shared, and RECURRA_SHARED is not set")


def _run_sanitized(*command: str | Path) -> None:
    instrumented = next(name for name in _instruction_sets() if name != "avx512")
    variables = {
        "PYTHONPATH": f"{ROOT / 'python'}:{ROOT / 'tests'}",
        "RECURRA_ISA": instrumented,
        "ASAN_OPTIONS": "allocator_may_return_null=1",
        "TSAN_OPTIONS": "allocator_may_return_null=1:halt_on_error=1:die_after_fork=0",
        "UBSAN_OPTIONS": "print_stacktrace=1",
    }
    # gcc 12's sanitizers cannot map their shadow memory under newer kernels' address randomisation.
    fixed_addresses = ["setarch", HOST, "--addr-no-randomize"]
    try:
        run(*fixed_addresses, "true")
    except StepError:
        fixed_addresses = []
    run(*fixed_addresses, *command, env=variables)


@stage
def style() -> None:
    """clang-format and ruff"""
    run("clang-format", "--dry-run", "--Werror", *cpp_files(".h", ".c", ".cpp"))
    run("ruff", "format", "--check", "--quiet")
    run("ruff", "check", "--quiet")


@stage
def layers() -> None:
    """includes point down the layers"""
    run(PYTHON, "scripts/check_layers.py", ROOT)


@stage
def pytest() -> None:
    """the Python tests"""
    elsewhere = ("tests/docs", "tests/shared", *_SOLITARY_TESTS)
    run_pytest(*_IN_PARALLEL, *(f"--ignore={path}" for path in elsewhere), "--durations=5")
    run_pytest(*_SOLITARY_TESTS)


@stage
def types() -> None:
    """mypy"""
    build_extension()
    run("mypy")


@stage
def docs() -> None:
    """the code in the README and the manual"""
    run_pytest("tests/docs")


@stage
def shared() -> None:
    """the published models and data in ../shared"""
    run_pytest("tests/shared", RECURRA_SHARED=str(_shared()))


@stage
def acceptance() -> None:
    """Graphcore's test programs in ../shared/acceptance, none skipped"""
    report = ROOT / "build" / "acceptance.xml"
    run_pytest(f"--junitxml={report}", cwd=_shared() / "acceptance", PYTHONDONTWRITEBYTECODE="1")
    cases = list(ElementTree.parse(report).iter("testcase"))
    passed = sum(case.find("skipped") is None for case in cases)
    if passed < max(len(cases), _ACCEPTANCE_TESTS):
        raise StepError(f"{passed} of {len(cases)} ran; all {_ACCEPTANCE_TESTS} must.")


@stage
def released() -> None:
    """what each release stored, in ../shared/released, still opens and goes on as it did"""
    checks = sorted(_shared().glob("released/*/check.py"))
    if not checks:
        raise StepError(f"{_shared()} has no released/*/check.py.")
    build_extension()
    for check in checks:
        run(PYTHON, check)


@stage
def checks() -> None:
    """the outside checks in ../shared/checks of the features that are complete"""
    run_pytest(*_OUTSIDE_CHECKS, cwd=_shared() / "checks", PYTHONDONTWRITEBYTECODE="1")


@stage
def cpp() -> None:
    """the C++ tests"""
    dots = ",".join(_DOT_PRODUCTS[flag] for flag in _cpu_flags() & _DOT_PRODUCTS.keys())
    for command in cpp_tests("release"):
        run(*command, env={"RECURRA_TEST_DOTS": dots})


@stage
def isa() -> None:
    """the kernels' tests under each lesser instruction set of this CPU"""
    for name in _instruction_sets()[1:]:
        print(f"RECURRA_ISA={name}")
        for command in cpp_tests("release"):
            run(*command, env={"RECURRA_ISA": name})
        run_pytest(*_IN_PARALLEL, *_KERNEL_TESTS, RECURRA_ISA=name)


@stage
def symbols() -> None:
    """no instruction set's code can be linked in place of another's"""
    run(PYTHON, "scripts/check_symbols.py", build_extension())


@stage
def avx512() -> None:
    """the AVX-512 kernels' tiles, tails and dot products, compiled for AVX2"""
    if "avx2" not in _instruction_sets() or "avx512_bf16" in _cpu_flags():
        raise NotApplicableError("it is for CPUs that have AVX2, and lack some of AVX-512")
    for command in cpp_tests("emulated"):
        run(*command, env={"RECURRA_TEST_DOTS": "bf16,int8"})
    builds.build("emulated", "_core")
    built = shutil.ignore_patterns("_core.*", "__pycache__")
    shutil.copytree(ROOT / "python", builds.EMULATED_PACKAGES, ignore=built, dirs_exist_ok=True)
    run_pytest(*_IN_PARALLEL, *_KERNEL_TESTS, PYTHONPATH=str(builds.EMULATED_PACKAGES))


@stage_by_name
def qemu() -> None:
    """the C++ tests on x86-64 with AVX2 only and without AVX, and aarch64 with and without sdot"""
    need_system_package("qemu-user", "qemu-aarch64")
    cpus = (
        ("x86_64", "Haswell,check=off", ""),
        ("x86_64", "Nehalem", ""),
        ("aarch64", "cortex-a72", ""),
        ("aarch64", "neoverse-n1", "int8"),
    )
    commands = []
    for architecture, cpu, dots in cpus:
        emulator = [f"qemu-{architecture}", "-cpu", cpu, "-E", f"RECURRA_TEST_DOTS={dots}"]
        if architecture != HOST:
            emulator += ["-L", f"/usr/{architecture}-linux-gnu"]
        kind = "release" if architecture == HOST else "cross"
        commands += [[*emulator, *command] for command in cpp_tests(kind)]
    with ThreadPoolExecutor(builds.cores()) as pool:
        list(pool.map(lambda command: run(*command), commands))


@stage
def tsan() -> None:
    """the C++ tests under ThreadSanitizer"""
    for command in cpp_tests("tsan"):
        _run_sanitized(*command)


@stage
def fuzz() -> None:
    """a short, seeded run of the fuzzer, and the replayed models, under ASan and UBSan"""
    _run_sanitized(build_program("asan", "recurra_replay"), replay_cases())
    build_extension()
    worker = build_program("asan", "recurra_fuzz")
    _run_sanitized(PYTHON, "tests/fuzz/fuzz.py", worker, "--cases", "5000")


@stage
def tidy() -> None:
    """clang-tidy"""
    builds.need_googletest()
    folder = builds.configure("separate")
    run(PYTHON, "scripts/run_tidy.py", folder, str(builds.cores()), *cpp_files(".cpp"))


@stage
def library() -> None:
    """the libraries of C++ and C, installed, then found and linked by other projects"""
    need_system_package("pkgconf", "pkg-config")
    need_system_package("rustc", "rustc")
    prefix, example = builds.install("release"), ROOT / "build" / "cpp_stream"
    found_there = f"-DCMAKE_PREFIX_PATH={prefix}"
    run("cmake", "-S", "examples/cpp_stream", "-B", example, "-G", "Ninja", found_there)
    run("cmake", "--build", example)
    variables = {"RECURRA_PREFIX": str(prefix), "RECURRA_STREAM_WAV": str(example / "stream_wav")}
    run_pytest("tests/packaging", f"--ignore={_WHEEL_TESTS}", cwd=ROOT, **variables)


@stage
def wheel() -> None:
    """the wheel, the sdist and a git URL, each installed in a clean environment and run"""
    run_pytest(_WHEEL_TESTS, "--durations=5", cwd=ROOT, **builds.compiler_cache())
