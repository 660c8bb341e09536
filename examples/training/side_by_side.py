"""What the training examples share: their arguments and the report."""

import argparse
import dataclasses
import statistics
from collections.abc import Callable
from pathlib import Path

import torch


@dataclasses.dataclass
class Result:
    accuracy: float
    seconds: float


def parse_arguments(description: str | None, epochs: int, seeds: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder that holds the data set's files")
    parser.add_argument("--epochs", type=int, default=epochs)
    parser.add_argument("--seeds", type=int, default=seeds, help="how many runs to make")
    parser.add_argument("--threads", type=int, default=1, help="for both")
    arguments = parser.parse_args()
    if min(arguments.epochs, arguments.seeds, arguments.threads) < 1:
        parser.error("--epochs, --seeds and --threads must be at least 1")
    torch.set_num_threads(arguments.threads)
    torch.set_flush_denormal(True)
    return arguments


def read_lines(path: Path) -> list[str]:
    if not path.is_file():
        raise SystemExit(f"error: {path} is missing. README.md says where to get it.")
    return path.read_text(encoding="utf-8").splitlines()


def report(seeds: int, run: Callable[[int], tuple[Result, Result]]) -> None:
    """`run` takes a seed, and gives Recurra's result and PyTorch's."""
    results = []
    for seed in range(seeds):
        ours, theirs = run(seed)
        results.append((ours, theirs))
        print(
            f"seed {seed}: Recurra {ours.accuracy:.1%} in {ours.seconds:.2f} s, "
            f"PyTorch {theirs.accuracy:.1%} in {theirs.seconds:.2f} s"
        )
    accuracy = statistics.mean(ours.accuracy for ours, _ in results)
    speedup = statistics.median(theirs.seconds / ours.seconds for ours, theirs in results)
    print(f"Recurra: {accuracy:.1%} of the test set right, at {speedup:.1f}x PyTorch's speed")
