"""`recurra run`: a model on arrays from files."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from recurra._cli import model_options as common
from recurra._cli.arrays import write_arrays
from recurra._cli.inputs import read_inputs
from recurra._cli.text import print_table, printable, quote
from recurra._core import Error
from recurra._options import Limits
from recurra._session import Session

_MOST_VALUES_SHOWN = 8


def _summary(array: NDArray[Any]) -> str:
    if array.size <= _MOST_VALUES_SHOWN:
        return " ".join(
            f"{x:.6g}" if isinstance(x, float) else str(x) for x in array.ravel().tolist()
        )
    finite = array[np.isfinite(array)].astype(np.float64)
    parts = []
    if finite.size:
        parts.append(f"min {finite.min():.6g}, mean {finite.mean():.6g}, max {finite.max():.6g}")
    if finite.size < array.size:
        parts.append(f"{array.size - finite.size} not finite")
    return ", ".join(parts)


def _check_target(output: Path, names: list[str]) -> None:
    suffix = output.suffix.lower()
    if suffix not in (".npy", ".npz"):
        raise Error(f"The output file is {quote(str(output))}. Give one that ends in .npz or .npy.")
    if suffix == ".npy" and len(names) != 1:
        raise Error(
            f"A .npy file holds one array, and the outputs are {', '.join(map(quote, names))}. "
            "Write a .npz file, or choose one with --select."
        )


def run(
    model: common.Model,
    inputs: common.Inputs = None,
    *,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A .npz file for the outputs, or a .npy file for one."),
    ] = None,
    select: Annotated[
        list[str] | None,
        typer.Option(help="An output to keep; may be repeated.", show_default="all"),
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
    """Run a model on arrays from .npy and .npz files."""
    limits = Limits(
        max_nesting=max_nesting,
        max_tensor_bytes=max_tensor_bytes,
        max_loop_trips=max_loop_trips,
        max_memory_bytes=max_memory_bytes,
        max_load_seconds=max_load_seconds,
        max_call_seconds=max_call_seconds,
    )
    session = Session(model, threads, precision, limits=limits)
    names = list(dict.fromkeys(select or [info.name for info in session.get_outputs()]))
    if output is not None:
        _check_target(output, names)
    feeds = read_inputs(inputs or [], session.get_inputs(), limits)
    results = dict(zip(names, session.run(names, feeds), strict=True))
    if output is not None:
        write_arrays(output, results)
    print_table([name, y.dtype, list(y.shape), _summary(y)] for name, y in results.items())
    print(
        "Add -o FILE.npz to save the outputs."
        if output is None
        else f"Wrote {printable(str(output))}"
    )
