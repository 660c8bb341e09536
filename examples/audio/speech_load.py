"""Plays a WAV file to speech_server.py on this machine, over many calls that come and go."""

import argparse
import asyncio
import random
import sys
import time
from pathlib import Path

import numpy as np
from speech_server import LOOPBACK
from speech_timestamps import FRAME, RATE
from wav_file import read_wav

FRAME_SECONDS = FRAME / RATE
PATIENCE_SECONDS = 30


class Load:
    """Each call plays the file from its start, in real time, and hangs up at a random frame."""

    def __init__(self, port: int, frames: list[bytes]) -> None:
        self._port, self._frames = port, frames
        self.calls = 0
        self.latencies: list[float] = []
        # All calls must get one answer for a frame, whoever shares their batch.
        self.answers: dict[int, float] = {}
        self.largest_difference = 0.0

    async def call(self, start: float, frames: int) -> None:
        reader, writer = await asyncio.open_connection(LOOPBACK, self._port)
        for index, frame in enumerate(self._frames[:frames]):
            due = start + index * FRAME_SECONDS
            await asyncio.sleep(due - time.monotonic())
            writer.write(frame)
            chance = float(np.frombuffer(await reader.readexactly(4), "<f4")[0])
            # From when the frame was due, so that falling behind shows.
            self.latencies.append(time.monotonic() - due)
            difference = abs(chance - self.answers.setdefault(index, chance))
            self.largest_difference = max(self.largest_difference, difference)
        writer.close()
        await writer.wait_closed()
        self.calls += 1

    async def line(self, frames: int) -> None:
        """One call after another, for this many frames in all."""
        start = time.monotonic() + random.uniform(0.5, 0.5 + FRAME_SECONDS)
        while frames > 0:
            length = min(frames, random.randint(1, len(self._frames)))
            await self.call(start, length)
            start += length * FRAME_SECONDS
            frames -= length

    async def run(self, lines: int, seconds: float) -> None:
        frames = max(round(seconds / FRAME_SECONDS), 1)
        every = asyncio.gather(*(self.line(frames) for _ in range(lines)))
        await asyncio.wait_for(every, seconds + PATIENCE_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int, help="the one that the server has printed")
    parser.add_argument("wav", type=Path)
    parser.add_argument("--calls", type=int, default=200, help="at once; default 200")
    parser.add_argument("--seconds", type=float, default=10, help="default 10")
    options = parser.parse_args()
    if options.calls < 1 or not options.seconds > 0:
        parser.error("--calls and --seconds must be more than 0")
    try:
        samples = read_wav(options.wav, RATE).mean(axis=0)
        whole = np.rint(np.pad(samples, (0, -len(samples) % FRAME)) * 32768).clip(-32768, 32767)
        load = Load(options.port, [row.tobytes() for row in whole.astype("<i2").reshape(-1, FRAME)])
        asyncio.run(load.run(options.calls, options.seconds))
    except TimeoutError:
        sys.exit(f"error: the server fell {PATIENCE_SECONDS} s behind. Try fewer --calls.")
    except asyncio.IncompleteReadError:
        sys.exit("error: the server hung up.")
    except (OSError, OverflowError, ValueError) as error:
        sys.exit(f"error: {error}")
    median, slow, slowest = 1000 * np.percentile(load.latencies, [50, 99, 100])
    print(f"{len(load.latencies)} frames in {load.calls} calls, {options.calls} at once")
    print(f"Latency: median {median:.1f} ms, 99th percentile {slow:.1f} ms, most {slowest:.1f} ms")
    print(f"Calls' answers for one frame differ by at most {load.largest_difference:.1e}")


if __name__ == "__main__":
    main()
