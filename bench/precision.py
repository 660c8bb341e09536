"""What bf16 and int8 weights cost in accuracy and gain in speed."""

import functools
import logging
from collections.abc import Iterator

from bench.stacks import Stack, export
from bench.suite import Section, Settings, WrongAnswerError
from recurra._bench.compare import TOLERANCES
from recurra._bench.engines import (
    Feeds,
    difference,
    import_quietly,
    load_onnxruntime,
    load_recurra,
)
from recurra._bench.timing import format_seconds, race

STACKS = (
    Stack("GRU", 1, 1, 384, 384),
    Stack("LSTM", 100, 1, 128, 320),
    Stack("LSTM", 40, 1, 256, 1024),
    Stack("GRU", 50, 31, 300, 500),
    Stack("LSTM", 20, 32, 1024, 1024),
)
_REFERENCE = "ONNX Runtime fp32"


def _quantise(path: str, settings: Settings) -> str:
    quantization = import_quietly("onnxruntime.quantization")
    quantised = settings.scratch / "quantised.onnx"
    logging.disable(logging.WARNING)
    # Its integer convolutions are slower than its float ones, so they are left alone.
    quantization.quantize_dynamic(
        import_quietly("onnx").load(path),
        quantised,
        op_types_to_quantize=["LSTM", "MatMul"],
        per_channel=True,
        reduce_range=True,  # Without it, sums saturate on CPUs that lack VNNI.
        extra_options={"EnableSubgraph": True},
    )
    return str(quantised)


def _add_row(section: Section, label: str, path: str, feeds: Feeds, settings: Settings) -> None:
    runners = {_REFERENCE: load_onnxruntime(path, settings.threads)}
    for name in TOLERANCES:
        runners[name] = load_recurra(path, settings.threads, name)
    try:
        file = _quantise(path, settings)
        quantised = load_onnxruntime(file, settings.threads)
        quantised(feeds)
    except Exception as error:  # Its tool raises whatever it meets.
        section.notes.append(f"{label}: ONNX Runtime's quantiser raised {type(error).__name__}.")
    else:
        runners["ONNX Runtime int8"] = quantised
        runners["its file in Recurra"] = load_recurra(file, settings.threads, "fp32")
    wanted = runners[_REFERENCE](feeds)
    errors = {name: difference(run(feeds), wanted) for name, run in runners.items()}
    if errors["fp32"] > TOLERANCES["fp32"]:
        raise WrongAnswerError(f"{label} differs by {errors['fp32']:.2g} in float32.")
    calls = {name: functools.partial(run, feeds) for name, run in runners.items()}
    timings = race(calls, settings.seconds)
    reference = timings.pop(_REFERENCE).median
    section.rows.append(
        {"Model": label, _REFERENCE: format_seconds(reference)}
        | {
            name: f"{reference / timing.median:.2f}x ({errors[name]:.0e})"
            for name, timing in timings.items()
        }
    )


def precision(settings: Settings) -> Iterator[Section]:
    """bf16 and int8, beside ONNX Runtime's dynamic quantisation"""
    section = Section(
        "Lower precision",
        "Speed-up over ONNX Runtime in float32. In brackets, the largest error in an output, as a "
        "share of that output's largest value or of 1. ONNX Runtime does not quantise GRU.",
    )
    file = settings.scratch / "stack.onnx"
    for stack in filter(settings.selects, STACKS):
        _add_row(section, str(stack), str(file), export(*stack.build(), file), settings)
    for label, path, feeds in settings.models():
        _add_row(section, label, path, feeds, settings)
    yield section
