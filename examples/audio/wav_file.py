"""Reading, resampling and writing WAV files, with NumPy alone."""

import math
import struct
import wave
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_FORMAT = struct.Struct("<HHIIHH")
_LOWEST_RATE, _HIGHEST_RATE = 4000, 768_000


def _chunks(data: bytes) -> dict[bytes, bytes]:
    chunks = {}
    at = 12
    while at + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, at)
        # A recorder that writes to a pipe cannot go back to fill in the size.
        size = len(data) if name == b"data" and size == 0 else size
        chunks[name] = data[at + 8 : at + 8 + size]
        at += 8 + size + size % 2
    return chunks


def _decode(data: bytes, encoding: int, width: int) -> NDArray[np.float32]:
    if encoding == _FLOAT:
        return np.frombuffer(data, f"<f{width}").astype(np.float32)
    octets = np.frombuffer(data, np.uint8).reshape(-1, width)
    wide = np.zeros((len(octets), 4), np.uint8)
    wide[:, 4 - width :] = octets ^ 0x80 if width == 1 else octets  # 8-bit samples are unsigned.
    return wide.view("<i4")[:, 0].astype(np.float32) / np.float32(2**31)


def _resample(samples: NDArray[np.float32], rate: int, target: int) -> NDArray[np.float32]:
    """Band-limited, by cutting or extending the spectrum."""
    if rate == target:
        return samples
    # Silence after the end keeps it from wrapping round, and makes both lengths whole numbers.
    step = rate // math.gcd(rate, target)
    padded = math.ceil((samples.shape[-1] + rate / 10) / step) * step
    result = np.fft.irfft(np.fft.rfft(samples, padded), padded * target // rate) * target / rate
    return result[..., : math.ceil(samples.shape[-1] * target / rate)].astype(np.float32)


def read_wav(path: Path, rate: int) -> NDArray[np.float32]:
    """The file's samples, from -1 to 1, as [channels, samples] at `rate`.

    Raises:
        ValueError: It is no WAV file, or a compressed one.
    """
    data = path.read_bytes()
    mend = f"Convert it: ffmpeg -i {path} converted.wav"
    chunks = _chunks(data) if data[:4] == b"RIFF" and data[8:12] == b"WAVE" else {}
    header = chunks.get(b"fmt ", b"")
    if len(header) < _FORMAT.size or b"data" not in chunks:
        raise ValueError(f"{path} is not a WAV file, or is cut short. {mend}")
    encoding, channels, own_rate, _, frame_bytes, _ = _FORMAT.unpack_from(header)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(header[24:26], "little")
    width = frame_bytes // max(channels, 1)
    if not channels or width not in {_PCM: (1, 2, 3, 4), _FLOAT: (4, 8)}.get(encoding, ()):
        raise ValueError(f"{path} has encoding {encoding}, not plain integers or floats. {mend}")
    if not _LOWEST_RATE <= own_rate <= _HIGHEST_RATE:
        raise ValueError(f"{path} has {own_rate} samples a second, which is no rate for speech.")
    frames = len(chunks[b"data"]) // (width * channels)
    if frames == 0:
        raise ValueError(f"{path} holds no samples.")
    samples = _decode(chunks[b"data"][: frames * width * channels], encoding, width)
    return _resample(samples.reshape(frames, channels).T, own_rate, rate)


def write_wav(path: Path, samples: NDArray[np.float32], rate: int) -> None:
    """Writes [channels, samples] as 16-bit integers."""
    with path.open("wb") as raw, wave.open(raw, "wb") as file:
        file.setnchannels(len(samples))
        file.setsampwidth(2)
        file.setframerate(rate)
        file.writeframes(np.clip(np.rint(samples.T * 32768), -32768, 32767).astype("<i2").tobytes())
