"""Measures Recurra beside ONNX Runtime, PyTorch, OpenVINO and JAX, for tables and a chart."""

import argparse
import importlib.metadata
import sys
import tempfile
import warnings
from pathlib import Path

import torch

from bench import graphcore, inference, lengths, ops, own_cells, precision, training
from bench.chart import draw_speedups
from bench.suite import Settings, WrongAnswerError
from recurra._bench.roofline import describe_machine
from scripts.environment import ROOT, shared_folder

PARTS = {
    part.__name__: part
    for part in (
        inference.cells,
        inference.models,
        training.train,
        training.ragged,
        training.memory,
        graphcore.graphcore,
        own_cells.own_cells,
        lengths.lengths,
        precision.precision,
        ops.ops,
    )
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "./dev bench",
        description=__doc__,
        epilog="parts:\n" + "\n".join(f"  {name:12}{part.__doc__}" for name, part in PARTS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    shared = shared_folder()
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="all by default")
    add("--threads", type=int, default=1, help="for every engine (default: 1)")
    add("--seconds", type=float, default=0.25, help="of timing per engine and row (default: 0.25)")
    add("--match", default="", metavar="TEXT", help="only rows whose label holds this")
    add(
        "--models",
        type=Path,
        default=shared and shared / "models",
        metavar="FOLDER",
        help="holds NAME.onnx and NAME.inputs.npz (default: ../shared/models, if it is there)",
    )
    add(
        "--out",
        type=Path,
        default=ROOT / "build" / "bench",
        metavar="FOLDER",
        help="for the report",
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.parts if name not in PARTS]:
        parser.error(f"no part is called {unknown[0]}; the parts: {', '.join(PARTS)}")
    if arguments.threads < 1 or not arguments.seconds > 0:
        parser.error("--threads and --seconds must be above 0")
    if arguments.models and not arguments.models.is_dir():
        parser.error(f"{arguments.models} is not a folder")
    return arguments


def main() -> None:
    arguments = _parse_arguments()
    warnings.simplefilter("ignore")  # The exporter's advice does not apply to these models.
    torch.set_flush_denormal(True)
    torch.set_num_threads(arguments.threads)
    peers = ("onnxruntime", "torch", "openvino", "jax")
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in peers)
    machine = describe_machine(arguments.threads)
    report = [f"{machine}. Peers: {versions}."]
    print(report[0], flush=True)

    charted = []
    arguments.out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        settings = Settings(
            arguments.threads, arguments.seconds, Path(scratch), arguments.models, arguments.match
        )
        for name in arguments.parts or PARTS:
            for section in PARTS[name](settings):
                if section.rows:
                    report.append(section.markdown())
                    print(f"\n{report[-1]}", flush=True)
                if section.speedups:
                    charted.append(section)
    if len(report) == 1:
        sys.exit("error: Nothing was measured. Check --match and --models.")
    (arguments.out / "results.md").write_text("\n\n".join(report) + "\n")
    if charted:
        draw_speedups(charted, machine, arguments.out / "speedups.png")
    print(f"\nWritten to {arguments.out}")


if __name__ == "__main__":
    try:
        main()
    except WrongAnswerError as error:
        sys.exit(f"error: {error}")
