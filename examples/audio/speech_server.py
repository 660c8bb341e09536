"""Detects speech on many connections at once, with Silero VAD in one stream pool.

A client sends 16-bit little-endian samples at 16 kHz. For each 512 it gets the probability of
speech, as a little-endian float32. The server listens on the loopback address alone.
"""

import argparse
import asyncio
import contextlib
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from speech_timestamps import FRAME, RATE, read_interface

import recurra

LOOPBACK = "127.0.0.1"
FRAME_BYTES = 2 * FRAME


class Detector:
    """Steps together the frames that arrive within `wait_seconds` of the first."""

    def __init__(self, model: Path, threads: int | None, wait_seconds: float) -> None:
        session = recurra.Session(model, threads=threads)
        state, self.context, self._rate = read_interface(session)
        self.pool = session.stream_pool(state=state)
        self._output = session.get_outputs()[0].name
        self._wait_seconds = wait_seconds
        self._waiting: dict[int, tuple[NDArray[np.float32], asyncio.Future[float]]] = {}
        # A model that does not run fails here, and the first call finds the weights packed.
        trial = self.pool.open()
        self._step([trial], [np.zeros(self.context + FRAME, np.float32)])
        self.pool.close(trial)

    def detect(self, stream: int, window: NDArray[np.float32]) -> asyncio.Future[float]:
        """A stream has one frame waiting at a time."""
        loop = asyncio.get_running_loop()
        if not self._waiting:
            loop.call_later(self._wait_seconds, self._tick)
        self._waiting[stream] = window, loop.create_future()
        return self._waiting[stream][1]

    def _step(self, streams: list[int], windows: list[NDArray[np.float32]]) -> list[float]:
        outputs = self.pool.step(streams, {"input": np.stack(windows), **self._rate})
        return outputs[self._output].ravel().tolist()

    def _tick(self) -> None:
        ready = {stream: entry for stream, entry in self._waiting.items() if not entry[1].done()}
        self._waiting = {}
        if ready:
            windows, answers = zip(*ready.values(), strict=True)
            for answer, chance in zip(answers, self._step(list(ready), list(windows)), strict=True):
                answer.set_result(chance)


async def read_frame(reader: asyncio.StreamReader) -> NDArray[np.float32] | None:
    """The last frame is filled up with silence, and None follows it."""
    try:
        data = await reader.readexactly(FRAME_BYTES)
    except asyncio.IncompleteReadError as ended:
        if len(ended.partial) < 2:
            return None
        data = ended.partial[: len(ended.partial) // 2 * 2].ljust(FRAME_BYTES, b"\0")
    return np.frombuffer(data, "<i2") / np.float32(32768)


async def serve(detector: Detector, port: int) -> None:
    """A client that sends too fast, or does not read, is held back by its own socket."""

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        stream = detector.pool.open()
        window = np.zeros(detector.context + FRAME, np.float32)
        try:
            while (frame := await read_frame(reader)) is not None:
                window = np.concatenate([window[FRAME:], frame])
                writer.write(np.array(await detector.detect(stream, window), "<f4").tobytes())
                await writer.drain()
        except ConnectionError:
            pass
        finally:
            detector.pool.close(stream)
            writer.close()

    server = await asyncio.start_server(converse, LOOPBACK, port, backlog=1024)
    print(f"Listening on {LOOPBACK} port {server.sockets[0].getsockname()[1]}", flush=True)
    await server.serve_forever()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="silero_vad.onnx, version 4 or later")
    parser.add_argument("--port", type=int, default=0, help="default: any that is free")
    parser.add_argument("--threads", type=int, help="default: all cores")
    parser.add_argument(
        "--wait-ms", type=float, default=2, help="how long a frame waits for others; default 2"
    )
    options = parser.parse_args()
    if not 0 <= options.wait_ms < 1000 * FRAME / RATE:
        parser.error("--wait-ms must lie from 0 to under a frame's 32")
    try:
        detector = Detector(options.model, options.threads, options.wait_ms / 1000)
        with contextlib.suppress(KeyboardInterrupt):
            asyncio.run(serve(detector, options.port))
    except (recurra.Error, OSError, OverflowError, ValueError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
