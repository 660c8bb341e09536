"""Arrays in .npy and .npz files. Nothing is ever unpickled."""

from __future__ import annotations

import io
import math
import struct
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from recurra import _core
from recurra._cli.text import quote
from recurra._core import Error
from recurra._options import Limits

# A larger array stays in its file, where it can, and is read as it is used.
_MOST_LOADED_BYTES = 1 << 28
_CHUNK_BYTES = 1 << 24


def _read_npy(
    file: IO[bytes], size_bytes: int, place: str, max_bytes: int, stored_at: tuple[Path, int] | None
) -> NDArray[Any]:
    """Checks the header first, so that a small file cannot ask for much memory.

    `stored_at` is the path and the offset of the same bytes, if the array may stay there.
    """
    version = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise Error(
            f"{place} holds pickled Python objects, which are never loaded. Save plain arrays of "
            "numbers, with rows of unequal length padded."
        )
    if dtype.kind not in "biuf":
        raise Error(f"{place} holds {quote(str(dtype))}. Save an array of real numbers or bools.")
    needed = math.prod(shape) * dtype.itemsize
    if needed > size_bytes - file.tell():
        raise Error(
            f"{place} is truncated: shape {list(shape)} needs {needed} bytes. Save it again."
        )
    if stored_at is not None and needed > _MOST_LOADED_BYTES:
        start = stored_at[1] + file.tell()
        # An archive checks a member's sum when it has been read to the end.
        while isinstance(file, zipfile.ZipExtFile) and file.read(_CHUNK_BYTES):
            pass
        return np.memmap(stored_at[0], dtype, "r", start, shape, "F" if is_fortran else "C")
    if needed > max_bytes:
        raise Error(f"{place} takes {needed} bytes, and the limit max_tensor_bytes is {max_bytes}.")
    file.seek(0)
    array: NDArray[Any] = npy.read_array(file, allow_pickle=False)
    return array.astype(dtype.newbyteorder("="), copy=False)


def _find_contents(file: IO[bytes], member: zipfile.ZipInfo) -> int:
    """They follow the member's own header, which ends in the sizes of its name and its extras."""
    header = struct.Struct("<26xHH")
    file.seek(member.header_offset)
    return member.header_offset + header.size + int(sum(header.unpack(file.read(header.size))))


def _read_npz(
    file: IO[bytes], place: str, max_bytes: int, path: Path | None
) -> dict[str, NDArray[Any]]:
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename:
                raise Error(f"{place} holds {quote(name)}, which is no array. Use numpy.savez.")
            is_plain = member.compress_type == zipfile.ZIP_STORED
            stored_at = (path, _find_contents(file, member)) if path and is_plain else None
            with archive.open(member) as stream:
                arrays[name] = _read_npy(
                    stream, member.file_size, f"{quote(name)} in {place}", max_bytes, stored_at
                )
    return arrays


def read_arrays(
    path: Path, limits: Limits | None = None, *, maps: bool = False
) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """The array of a .npy file, or the named arrays of a .npz file, whatever its suffix.

    With `maps`, a large array that is not compressed stays on the disk.

    Raises:
        Error: The file is damaged, too large, or holds anything but numbers.
    """
    max_bytes = (limits or Limits()).max_tensor_bytes
    place = quote(str(path))
    with path.open("rb") as file:
        magic = file.read(len(npy.MAGIC_PREFIX))
        try:
            file.seek(0)
            if magic == npy.MAGIC_PREFIX:
                return _read_npy(
                    file, path.stat().st_size, place, max_bytes, (path, 0) if maps else None
                )
            if magic.startswith(b"PK"):
                return _read_npz(file, place, max_bytes, path if maps else None)
        except Error:
            raise
        except MemoryError:
            raise Error(
                f"out of memory while reading {place}. Split the data, or save it uncompressed."
            ) from None
        except Exception as error:  # Each decompressor has errors of its own.
            raise Error(f"{place} is damaged: {quote(str(error))}. Save it again.") from None
    raise Error(f"{place} is not a .npy or .npz file. Save it with numpy.save or numpy.savez.")


def _split_argument(argument: str, names: Sequence[str]) -> tuple[str | None, Path]:
    # Both a name and a path may hold "=".
    for name in sorted(names, key=len, reverse=True):
        if argument.startswith(f"{name}="):
            return name, Path(argument[len(name) + 1 :]).expanduser()
    if "=" in argument and not Path(argument).exists():
        name, _, path = argument.partition("=")
        return name, Path(path).expanduser()
    return None, Path(argument)


def read_feeds(
    arguments: Sequence[str],
    names: Sequence[str],
    limits: Limits | None = None,
    *,
    maps: bool = False,
) -> dict[str, NDArray[Any]]:
    """The arrays that command-line arguments give for a model whose inputs are `names`.

    An argument is `FILE.npz`, `NAME=FILE.npy`, or `FILE.npy` for the first input that no other
    argument names. Names that are not among `names` are passed on.
    """
    feeds: dict[str, NDArray[Any]] = {}
    unnamed = []
    for argument in arguments:
        name, path = _split_argument(argument, names)
        arrays = read_arrays(path, limits, maps=maps)
        if not isinstance(arrays, dict):
            if name is None:
                unnamed.append(arrays)
                continue
            arrays = {name: arrays}
        elif name is not None:
            raise Error(f"{quote(str(path))} names its own arrays. Leave out {quote(name + '=')}.")
        for repeated in sorted(arrays.keys() & feeds.keys()):
            raise Error(f"{quote(repeated)} is given twice. Give each input once.")
        feeds |= arrays
    free = [name for name in names if name not in feeds]
    if len(unnamed) > len(free):
        raise Error(
            f"there are more .npy files than inputs ({', '.join(map(quote, names))}). "
            "Give one file for each."
        )
    return feeds | dict(zip(free, unnamed, strict=False))


def write_arrays(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Writes one array as .npy, or any number as .npz. A failure keeps the old file."""
    file = io.BytesIO()
    if path.suffix.lower() == ".npy":
        (array,) = arrays.values()
        npy.write_array(file, array, allow_pickle=False)
    else:
        # Not numpy.savez, whose own arguments would clash with an output named "file".
        with zipfile.ZipFile(file, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array, allow_pickle=False)
    _core.write_file(path, file.getvalue())
