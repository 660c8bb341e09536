"""`recurra inspect`: what a model holds, and where its time goes."""

import statistics
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import typer
from numpy.typing import NDArray

from recurra import _core
from recurra._cli import model_options as common
from recurra._cli.inputs import read_inputs
from recurra._cli.sample_feeds import sample_feeds
from recurra._cli.state_pairs import Port, likely_state_pairs
from recurra._cli.stream_report import describe_streaming
from recurra._cli.text import print_table, printable, quote
from recurra._cli.weight_report import print_weights
from recurra._core import Error
from recurra._model import model_source
from recurra._options import Limits, engine_options
from recurra._session import Session

_PROFILE_SECONDS = 0.3
_MOST_PROFILED_CALLS = 200


def _section(title: str, rows: Iterable[Iterable[object]]) -> None:
    print(f"\n{title}")
    print_table(list(rows) or [["none"]], indent="  ")


def _port_row(port: Port) -> list[str]:
    dims = (
        "any shape" if port.shape is None else f"[{', '.join(str(d) or '?' for d in port.shape)}]"
    )
    return [port.name, port.dtype, dims]


def _print_facts(facts: Mapping[str, Any]) -> dict[str, str]:
    """Gives the likely state pairs."""
    inputs, outputs = ([Port(*port) for port in facts[side]] for side in ("inputs", "outputs"))
    print_table(
        [
            ["Producer", facts["producer"] or "unknown"],
            ["Opsets", ", ".join(f"{d or 'ai.onnx'} {v}" for d, v in facts["opsets"].items())],
            [
                "Parameters",
                f"{facts['parameters']:,} ({facts['constant_bytes']:,} bytes of constants)",
            ],
        ]
    )
    _section("Inputs", map(_port_row, inputs))
    _section("Outputs", map(_port_row, outputs))
    _section(
        "Cells",
        (
            [kind, direction, f"hidden {'?' if hidden is None else hidden}", name]
            for kind, name, direction, hidden in facts["cells"]
        ),
    )
    pairs = likely_state_pairs(inputs, outputs)
    _section("Likely state pairs", ([output, "->", input_] for output, input_ in pairs.items()))
    _section("Ops", ([op, count] for op, count in Counter(facts["ops"]).most_common()))
    _section("Missing ops", ([op] for op in facts["missing_ops"]))
    if facts["unsupported_types"]:
        _section("Unsupported types", ([problem] for problem in facts["unsupported_types"]))
    return pairs


def _print_profile(session: _core.Session, feeds: Mapping[str, NDArray[Any]]) -> None:
    session.run(None, feeds)
    calls = [session.profile(feeds)]
    deadline = time.perf_counter() + _PROFILE_SECONDS
    while time.perf_counter() < deadline and len(calls) < _MOST_PROFILED_CALLS:
        calls.append(session.profile(feeds))
    # A model that draws random numbers may branch differently from call to call.
    calls = [call for call in calls if len(call) == len(calls[0])]
    seconds = [statistics.median(step[-1] for step in steps) for steps in zip(*calls, strict=True)]
    total = sum(seconds)

    def cost(spent: float) -> list[str]:
        return [f"{spent * 1e6:10.2f} us", f"{spent / (total or 1):6.1%}"]

    by_op: dict[str, float] = {}
    rows = []
    for (op, node, is_copy, shape, _), spent in zip(calls[0], seconds, strict=True):
        label = f"{op} (copy)" if is_copy else op
        by_op[label] = by_op.get(label, 0.0) + spent
        rows.append([*cost(spent), label, shape, node])
    _section("Profiled feeds", ([name, x.dtype, list(x.shape)] for name, x in feeds.items()))
    _section(f"Steps of the plan (median of {len(calls)} calls)", rows)
    ranked = sorted(by_op.items(), key=lambda item: -item[1])
    totals = [[*cost(spent), label] for label, spent in ranked]
    _section("Time by op", [*totals, [*cost(total), f"all {len(rows)} steps"]])


def inspect(
    model: common.Model,
    inputs: common.Inputs = None,
    *,
    profile: Annotated[
        bool,
        typer.Option("--profile", help="Time each step of the plan. Inputs not given are made up."),
    ] = False,
    shape: Annotated[
        list[str] | None, typer.Option(help="The shape of a made-up input, as in x=100,1,40.")
    ] = None,
    threads: common.Threads = None,
    precision: common.Precision = "fp32",
    max_nesting: common.MaxNesting = common.DEFAULT_LIMITS.max_nesting,
    max_tensor_bytes: common.MaxTensorBytes = common.DEFAULT_LIMITS.max_tensor_bytes,
    max_loop_trips: common.MaxLoopTrips = common.DEFAULT_LIMITS.max_loop_trips,
    max_memory_bytes: common.MaxMemoryBytes = None,
    max_load_seconds: common.MaxLoadSeconds = None,
    max_call_seconds: common.MaxCallSeconds = None,
) -> None:
    """Show a model's inputs, outputs, cells and ops, what trains, and how it streams."""
    if shape and not profile:
        raise Error("Shapes serve only the profile. Add --profile, or leave them out.")
    limits = Limits(
        max_nesting=max_nesting,
        max_tensor_bytes=max_tensor_bytes,
        max_loop_trips=max_loop_trips,
        max_memory_bytes=max_memory_bytes,
        max_load_seconds=max_load_seconds,
        max_call_seconds=max_call_seconds,
    )
    options = engine_options(threads, precision, limits)
    pairs = _print_facts(_core.describe_model(model_source(model), options))
    print_weights(model_source(model), options)
    print("\nStreaming", flush=True)
    try:
        session = Session(model, threads, precision, limits=limits)
    except Error as error:
        if profile or inputs:
            raise
        print(f"  No: the model does not load. {printable(str(error))}")
        return
    given = read_inputs(inputs or [], session.get_inputs(), limits)
    for line in describe_streaming(session, pairs, given, limits):
        print(f"  {printable(line)}")
    if not profile:
        return
    feeds = sample_feeds(session.get_inputs(), given, shape or [], limits)
    made_up = [name for name in feeds if name not in given]
    try:
        _print_profile(session._engine, feeds)
    except Error as error:
        if not made_up:
            raise
        raise Error(
            f"{error} The values of {', '.join(map(quote, made_up))} were made up: give real ones "
            "after the model's path, in .npy or .npz files or as NAME=NUMBER."
        ) from None
