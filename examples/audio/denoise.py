"""Removes noise from the speech in a WAV file with GTCRN, 16 ms at a time."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from wav_file import read_wav, write_wav

import recurra

RATE = 16000
FRAME = 512
HOP = 256
# The square root of a periodic Hann window. Applied twice, at this hop, it adds up to one.
WINDOW = np.sin(np.pi * np.arange(FRAME) / FRAME)


def denoise(stream: recurra.Stream, samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """One channel, through a short-time Fourier transform whose frames are centred."""
    stream.reset()
    padded = np.pad(samples, (HOP, FRAME), mode="reflect")
    result = np.zeros_like(padded)
    for start in range(0, len(samples) + HOP, HOP):
        spectrum = np.fft.rfft(padded[start : start + FRAME] * WINDOW).astype(np.complex64)
        clean = stream.step({"mix": spectrum.view(np.float32).reshape(1, -1, 1, 2)})["enh"]
        result[start : start + FRAME] += np.fft.irfft(clean.view(np.complex64).ravel()) * WINDOW
    return result[HOP : HOP + len(samples)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="GTCRN's streaming export, gtcrn_simple.onnx")
    parser.add_argument("wav", type=Path)
    parser.add_argument("output", type=Path, nargs="?", default=Path("denoised.wav"))
    options = parser.parse_args()
    try:
        session = recurra.Session(options.model, threads=1)
        names = [info.name for info in session.get_inputs()]
        if "mix" not in names:
            raise ValueError(f"{options.model} is not GTCRN: its inputs are {names}.")
        stream = session.stream(state={f"{name}_out": name for name in names if name != "mix"})
        channels = read_wav(options.wav, RATE)
        if options.output.exists() and options.output.samefile(options.wav):
            raise ValueError(f"{options.output} is the input. Give another name for the output.")
        started = time.perf_counter()
        clean = np.stack([denoise(stream, channel) for channel in channels])
        spent = time.perf_counter() - started
        write_wav(options.output, clean, RATE)
    except (recurra.Error, OSError, ValueError) as error:
        sys.exit(f"error: {error}")
    print(f"Wrote {options.output}: {clean.shape[1] / RATE:.1f} s at {RATE} Hz, in {spent:.2f} s.")


if __name__ == "__main__":
    main()
