"""`recurra quantize`: a model with weights of 8 bits, and how far its answers move."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

from recurra import _core
from recurra._bench.table import format_bytes
from recurra._cli import model_options as common
from recurra._cli.inputs import read_inputs
from recurra._cli.results import require_writable
from recurra._cli.sample_feeds import sample_feeds
from recurra._cli.text import print_table, printable, quote
from recurra._session import Session


def _difference(got: NDArray[Any], wanted: NDArray[Any]) -> str:
    if got.shape != wanted.shape:
        return f"the shape is {list(got.shape)}, and was {list(wanted.shape)}"
    if wanted.dtype.kind != "f":
        return f"{np.count_nonzero(got != wanted)} of {wanted.size} elements differ"
    finite = np.isfinite(wanted)
    exact = wanted[finite].astype(np.float64)
    errors = np.abs(got[finite] - exact)
    if not errors.any():
        return "no error"
    return (
        f"largest error {errors.max():.2g}, mean {errors.mean():.2g}, "
        f"in values of up to {np.abs(exact).max():.2g}"
    )


def quantize(
    model: common.Model,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            help="FILE.npz, FILE.npy, NAME=FILE.npy or NAME=NUMBER. Other inputs are made up.",
            show_default=False,
        ),
    ] = None,
    *,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The file to write.", show_default="MODEL.int8.onnx"),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(help="NAME=100,1,40: the shape of an input to make up. Open sizes are 1."),
    ] = None,
    keep: Annotated[
        list[str] | None, typer.Option(help="A node that stays float32; may be repeated.")
    ] = None,
    convolutions: Annotated[
        bool, typer.Option("--convolutions", help="Quantise convolutions too.")
    ] = False,
    reduce_range: Annotated[
        bool, typer.Option("--reduce-range", help="Weights of 7 bits, for x86 without VNNI.")
    ] = False,
) -> None:
    """Quantise a model's cells and matrix products to 8 bits, and report the error."""
    # The onnx package takes a while to import, and the other commands start without it.
    import onnx

    from recurra._quantize.rewrite import quantize_model

    output = output or model.with_suffix(".int8.onnx")
    require_writable(output)
    original = Session(model)
    if output.exists() and output.samefile(model):
        raise _core.Error(f"{quote(str(output))} is the model itself. Name another file with -o.")
    declared = original.get_inputs()
    given = read_inputs(inputs or [], declared)
    feeds = sample_feeds(declared, given, shape or [])
    wanted = original.run(None, feeds)

    proto = onnx.load(model, format="protobuf")
    size = proto.ByteSize()
    proto, layers = quantize_model(
        proto, convolutions=convolutions, keep=keep or [], bits=7 if reduce_range else 8
    )
    data = proto.SerializeToString()
    got = Session(data).run(None, feeds)
    _core.write_file(output, data)

    print("Quantised:")
    print_table(([each.op_type, each.name, f"{each.weights:,} weights"] for each in layers), "  ")
    print("Against the float model:")
    names = [info.name for info in original.get_outputs()]
    print_table(zip(names, map(_difference, got, wanted), strict=True), "  ")
    if made_up := [quote(name) for name in feeds if name not in given]:
        print(f"Made up: {', '.join(made_up)}. Give real feeds to see the error on your data.")
    print(f"Wrote {printable(str(output))}: {format_bytes(len(data))}, from {format_bytes(size)}")
