"""Times the tagger's whole job, from the start of a process to the saved model, on both engines."""

import argparse
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def job(engine: str, data: Path, epochs: int, saved: Path) -> None:
    """Imports, reads the data, trains on one thread and saves."""
    import tagger
    import torch

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    sentences = tagger.read_sentences(data / "en_ewt-ud-dev.conllu")
    vocabulary, rng = tagger.Vocabulary(sentences), random.Random(0)
    orders = (rng.sample(sentences, len(sentences)) for _ in range(epochs))
    batches = [batch for order in orders for batch in vocabulary.batches(order)]
    net = tagger.Tagger(len(vocabulary.words), len(vocabulary.tags))
    if engine == "Recurra":
        tagger.train_with_recurra(net, batches, threads=1).save(saved)
    else:
        tagger.train_with_pytorch(net, batches)
        torch.save(net.state_dict(), saved)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds the data set's files")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--job", nargs=2, metavar=("ENGINE", "FILE"), help="run one job, untimed")
    arguments = parser.parse_args()
    if min(arguments.epochs, arguments.rounds) < 1:
        parser.error("--epochs and --rounds must be at least 1")
    if arguments.job:
        job(arguments.job[0], arguments.data, arguments.epochs, Path(arguments.job[1]))
        return

    seconds: dict[str, list[float]] = {"Recurra": [], "PyTorch": []}
    with tempfile.TemporaryDirectory() as folder:
        for engine in [*seconds] * arguments.rounds:
            start = time.perf_counter()
            command = [sys.executable, *sys.argv, "--job", engine, f"{folder}/{engine}"]
            if status := subprocess.call(command):
                raise SystemExit(status)
            seconds[engine].append(time.perf_counter() - start)
    ours, theirs = map(statistics.median, seconds.values())
    print(f"Recurra {ours:.2f} s, PyTorch {theirs:.2f} s: {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
