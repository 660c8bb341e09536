"""Finds the speech in a WAV file with Silero VAD, 32 ms at a time."""

import argparse
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from wav_file import read_wav

import recurra

RATE = 16000
FRAME = 512
# Speech ends when the probability has stayed this far under the threshold for this long.
HYSTERESIS = 0.15
LEAST_SILENCE_SECONDS = 0.1
LEAST_SPEECH_SECONDS = 0.25
# By the model's inputs: its state pairs, and the samples before each frame that it takes too.
VERSIONS = {
    ("input", "sr", "state"): ({"stateN": "state"}, 64),
    ("c", "h", "input", "sr"): ({"hn": "h", "cn": "c"}, 0),
    ("c", "h", "input"): ({"hn": "h", "cn": "c"}, 64),
}


def read_interface(
    session: recurra.Session,
) -> tuple[dict[str, str], int, dict[str, NDArray[np.int64]]]:
    """The model's row of VERSIONS, and the feed that gives it the rate, if it takes one."""
    names = tuple(sorted(info.name for info in session.get_inputs()))
    if names not in VERSIONS:
        raise ValueError(f"The model is not Silero VAD: its inputs are {names}.")
    return *VERSIONS[names], {"sr": np.array(RATE)} if "sr" in names else {}


def speech_probabilities(model: Path, samples: NDArray[np.float32]) -> list[float]:
    """One for each frame."""
    session = recurra.Session(model, threads=1)
    state, context, rate = read_interface(session)
    stream = session.stream(state=state)
    output = session.get_outputs()[0].name
    padded = np.pad(samples, (context, -len(samples) % FRAME))
    return [
        stream.step({"input": padded[None, start : start + context + FRAME], **rate})[output].item()
        for start in range(0, len(samples), FRAME)
    ]


def find_speech(probabilities: list[float], threshold: float) -> list[tuple[float, float]]:
    """The start and end of each stretch of speech, in seconds."""
    stretches: list[tuple[float, float]] = []
    for index, probability in enumerate(probabilities):
        start, end = index * FRAME / RATE, (index + 1) * FRAME / RATE
        goes_on = bool(stretches) and start - stretches[-1][1] < LEAST_SILENCE_SECONDS
        if goes_on and probability >= max(threshold - HYSTERESIS, threshold / 2):
            stretches[-1] = (stretches[-1][0], end)
        elif probability >= threshold:
            stretches.append((start, end))
    return [(start, end) for start, end in stretches if end - start >= LEAST_SPEECH_SECONDS]


def plot(
    path: Path,
    samples: NDArray[np.float32],
    probabilities: list[float],
    speech: list[tuple[float, float]],
) -> None:
    """Draws the signal above the probabilities, with the speech shaded."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 4), layout="constrained")
    above, below = figure.subplots(2, sharex=True)
    frames = np.pad(samples, (0, -len(samples) % FRAME)).reshape(-1, FRAME)
    seconds = (np.arange(len(frames)) + 0.5) * FRAME / RATE
    above.fill_between(seconds, frames.min(axis=1), frames.max(axis=1), color="0.3", linewidth=0)
    above.set(ylabel="Signal", title="Speech (shaded)")
    below.plot(seconds, probabilities, linewidth=1)
    below.set(
        xlabel="Seconds", ylabel="Probability", ylim=(-0.05, 1.05), xlim=(0, len(samples) / RATE)
    )
    for axes in (above, below):
        for start, end in speech:
            axes.axvspan(start, end, color="tab:green", alpha=0.2, linewidth=0)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="silero_vad.onnx, version 4 or later")
    parser.add_argument("wav", type=Path)
    parser.add_argument("--plot", type=Path, help="an image file to draw; needs matplotlib")
    parser.add_argument("--threshold", type=float, default=0.5, help="from 0 to 1; default 0.5")
    options = parser.parse_args()
    if not 0 < options.threshold < 1:
        parser.error("--threshold must lie between 0 and 1")
    try:
        samples = read_wav(options.wav, RATE).mean(axis=0)
        probabilities = speech_probabilities(options.model, samples)
        speech = find_speech(probabilities, options.threshold)
        for start, end in speech:
            print(f"{start:8.3f} {min(end, len(samples) / RATE):8.3f}")
        if not speech:
            print("No speech found.", file=sys.stderr)
        if options.plot:
            plot(options.plot, samples, probabilities, speech)
    except (recurra.Error, OSError, ValueError, ImportError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
