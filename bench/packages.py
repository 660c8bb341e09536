"""Whole jobs of PyPI packages that are written for ONNX Runtime, on it and on `recurra.ort`.

Needs: pip install silero-vad rapidocr-onnxruntime ddddocr
"""

import argparse
import importlib
import importlib.metadata
import json
import os
import subprocess
import sys
import time
import wave
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from recurra._bench.table import markdown_table
from recurra._bench.timing import format_seconds

Job = Callable[[], object]
ENGINES = {"ONNX Runtime": [], "Recurra": ["-m", "recurra.ort"]}


def _picture(lines: list[str], width: int) -> Any:
    image, draw, font = (
        importlib.import_module(f"PIL.{name}") for name in ("Image", "ImageDraw", "ImageFont")
    )
    page = image.new("RGB", (width, 48 * len(lines) + 8), "white")
    for row, line in enumerate(lines):
        draw.Draw(page).text((12, 8 + 48 * row), line, "black", font.load_default(30))
    return page


def _silero_vad(package: Any, audio: Path) -> Job:
    """speech timestamps of the audio"""
    import torch

    with wave.open(str(audio)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)
    model = package.load_silero_vad(onnx=True)
    return lambda: package.get_speech_timestamps(torch.from_numpy(samples), model)


def _rapidocr(package: Any, _: Path) -> Job:
    """finding and reading 12 lines on a page"""
    lines = [f"Line {row}: a recurrent network reads {37 * row} words" for row in range(1, 13)]
    page, reader = np.asarray(_picture(lines, 800)), package.RapidOCR()
    return lambda: [(box, text) for box, text, _ in reader(page)[0]]


def _ddddocr(package: Any, _: Path) -> Job:
    """reading 20 short codes"""
    rng = np.random.default_rng(0)
    codes = ["".join(rng.choice(list("abcdefhkmnprstuvwxy2345678"), 6)) for _ in range(20)]
    pictures, reader = [_picture([code], 160) for code in codes], package.DdddOcr(show_ad=False)
    return lambda: [reader.classification(picture) for picture in pictures]


JOBS = {"silero-vad": _silero_vad, "rapidocr-onnxruntime": _rapidocr, "ddddocr": _ddddocr}


def _serve(name: str, audio: Path) -> None:
    """In a process of one engine: does the job for each line of input."""
    job = JOBS[name](importlib.import_module(name.replace("-", "_")), audio)
    for _ in sys.stdin:
        start = time.perf_counter()
        answer = job()
        print(json.dumps([time.perf_counter() - start, answer]), flush=True)


def _compare(name: str, audio: Path, rounds: int) -> dict[str, str]:
    arguments = ["-m", "bench.packages", "--serve", "--audio", str(audio), name]
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    workers = {
        engine: subprocess.Popen(
            [sys.executable, *prefix, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )
        for engine, prefix in ENGINES.items()
    }
    times: dict[str, list[float]] = {engine: [] for engine in ENGINES}
    for _ in range(1 + rounds):
        answers = []
        for engine, worker in workers.items():
            assert worker.stdin and worker.stdout
            time.sleep(0.3)  # The other engine's threads stop spinning.
            print(file=worker.stdin, flush=True)
            seconds, answer = json.loads(worker.stdout.readline() or sys.exit(f"{engine} failed."))
            times[engine].append(seconds)
            answers.append(answer)
        if not answers[0] or answers[0] != answers[1]:
            sys.exit(f"error: the answers of {name} are empty or differ: {answers}")
    for worker in workers.values():
        worker.communicate()
    medians = {engine: float(np.median(seconds[1:])) for engine, seconds in times.items()}
    return {
        "Package": f"{name} {importlib.metadata.version(name)}",
        "Job": str(JOBS[name].__doc__),
        **{engine: format_seconds(seconds) for engine, seconds in medians.items()},
        "Speed-up": f"{medians['ONNX Runtime'] / medians['Recurra']:.2f}x",
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.packages", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PACKAGE", help="all by default")
    parser.add_argument("--audio", type=Path, required=True, help="speech: 16 kHz 16-bit mono WAV")
    parser.add_argument("--rounds", type=int, default=7, help="of each job (default: 7)")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if set(arguments.names) - JOBS.keys() or arguments.rounds < 1:
        parser.error(f"the packages are {', '.join(JOBS)}, and --rounds starts at 1")
    if arguments.serve:
        _serve(arguments.names[0], arguments.audio)
        return
    names = arguments.names or JOBS
    print(markdown_table([_compare(name, arguments.audio, arguments.rounds) for name in names]))


if __name__ == "__main__":
    main()
