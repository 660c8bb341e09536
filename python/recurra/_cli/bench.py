"""`recurra bench`: a model's latency beside the other engines that are installed."""

from typing import Annotated

import typer

from recurra._bench.compare import Comparison, compare, footprint, recurra_engine
from recurra._bench.engines import RECURRA, installed_peers
from recurra._bench.footprint import Footprint
from recurra._bench.roofline import describe_machine, roofline
from recurra._bench.table import format_bytes, markdown_table
from recurra._bench.timing import format_seconds
from recurra._cli import model_options as common
from recurra._cli.inputs import read_inputs
from recurra._cli.sample_feeds import sample_feeds
from recurra._cli.text import printable
from recurra._core import Error
from recurra._session import Session


def bench(
    model: common.Model,
    inputs: Annotated[
        list[str] | None,
        typer.Argument(
            help="FILE.npz, FILE.npy, NAME=FILE.npy or NAME=NUMBER. Other inputs are made up."
        ),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(help="NAME=100,1,40: the shape of an input to make up. Open sizes are 1."),
    ] = None,
    threads: Annotated[int, typer.Option(help="For every engine.")] = 1,
    precision: Annotated[str, typer.Option(help="Recurra's: fp32, bf16 or int8.")] = "fp32",
    seconds: Annotated[float, typer.Option(min=0.01, max=3600, help="Timing per engine.")] = 1.0,
) -> None:
    """Time a model beside ONNX Runtime and OpenVINO, after comparing their answers."""
    path, declared = str(model), Session(model, threads, precision).get_inputs()
    given = read_inputs(inputs or [], declared)
    feeds = sample_feeds(declared, given, shape or [])
    print(describe_machine(threads))
    for name, feed in feeds.items():
        origin = "" if name in given else ", made up"
        print(f"{printable(name)}: {feed.dtype} {list(feed.shape)}{origin}", flush=True)
    if feeds.keys() - given.keys():
        print("Set a made-up input's size with --shape NAME=100,1,40, or give a .npz file.")

    peers = installed_peers()
    result = compare(path, feeds, peers, threads=threads, precision=precision, seconds=seconds)
    rows = [
        _row(engine.name, result, footprint(engine, path, feeds, threads))
        for engine in (recurra_engine(precision), *peers)
        if engine.name in result.timings
    ]
    print(f"\n{markdown_table(rows)}\n")
    if precision != "fp32":
        print(f"Recurra ran in {precision}, and the peers in the model's own precision.")
    elif ceiling := roofline(path, feeds, threads):
        least = format_seconds(ceiling.seconds)
        share = ceiling.share(result.timings[RECURRA].median)
        print(f"Roofline: the matrix products need at least {least}; Recurra is at {share}.")
    else:
        print("No roofline: the model's matrix products cannot be counted before it runs.")
    for name, reason in result.left_out.items():
        print(f"{name} is left out: {reason}.")
    if not peers:
        print("Nothing checked the answers. For peers, run: pip install onnxruntime openvino")
    if not result.confirmed:
        raise Error(
            "no peer gave Recurra's answers. Try real inputs in fp32, and a model without random "
            "ops; if they still differ, please report it."
        )


def _row(name: str, result: Comparison, cost: Footprint) -> dict[str, str]:
    timing = result.timings[name]
    row = {
        "Engine": name,
        "Median": format_seconds(timing.median),
        "p99": format_seconds(timing.p99),
        "First answer": format_seconds(cost.load_seconds),
        "Peak memory": format_bytes(cost.peak_bytes),
    }
    if name != RECURRA:
        row["Difference"] = f"{result.differences[name]:.0e}"
        row["Recurra's speed-up"] = f"{timing.median / result.timings[RECURRA].median:.2f}x"
    return row
