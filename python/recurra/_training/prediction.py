"""The outputs for a whole data set, a batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from recurra._core import Error
from recurra._torch.trees import flatten, unflatten
from recurra._training.batches import Batches
from recurra._training.columns import Rows
from recurra._training.reader import Reader


def predict_batches(data: Batches, call: Callable[[Any], Any], reader: Reader) -> Any:
    """What `call` gives, with each array joined; or for lists, a list with one for each sample."""
    order = data.by_length()
    pieces = [rows for step in range(data.steps) for rows in data.rows_of_pieces(order, step)]
    results = [flatten(call(data.cut(rows)[0])) for rows in pieces]
    leaves, form = results[0]
    if any(other != form for _, other in results):
        raise Error("the outputs are nested differently from batch to batch. Predict each alone.")
    sizes = [data.fixed_batch or len(rows) for rows in pieces]
    if data.fixed_batch is None and len(set(sizes)) == 1:
        # Another number of rows tells their axis from one that happens to have its size.
        sizes.append(1 if sizes[0] > 1 else 2)
        results.append(flatten(call(data.cut(np.resize(pieces[0], sizes[-1]))[0])))

    joined = list(leaves)
    for position in (n for n, leaf in enumerate(leaves) if hasattr(leaf, "shape")):
        arrays = [np.asarray(own[position]) for own, _ in results]
        axis = _find_rows(position, arrays, sizes)
        if data.is_listed:
            joined[position] = list(map(reader.present, _by_sample(arrays, axis, pieces)))
        else:
            before = (slice(None),) * axis
            real = [a[(*before, slice(len(rows)))] for a, rows in zip(arrays, pieces, strict=False)]
            joined[position] = reader.present(np.concatenate(real, axis))
    return unflatten(joined, form)


def _find_rows(position: int, arrays: Sequence[Any], sizes: Sequence[int]) -> int:
    axes = [
        axis
        for axis in range(arrays[0].ndim)
        if all(a.shape[axis : axis + 1] == (n,) for a, n in zip(arrays, sizes, strict=True))
    ]
    # Between axes of size 1, the choice moves no element. A cell's directions come first.
    if len(axes) == 1 or (axes and set(sizes) == {1}):
        return axes[1] if axes[:2] == [0, 1] and arrays[0].ndim > 2 else axes[0]
    raise Error(
        f"output {position} has shape {list(arrays[0].shape)} for {sizes[0]} samples, which does "
        "not show where they lie. Predict one batch at a time."
    )


def _by_sample(arrays: Sequence[Any], axis: int, pieces: Sequence[Rows]) -> list[Any]:
    found = {
        row: np.asarray(array.take(place, axis))
        for array, rows in zip(arrays, pieces, strict=False)
        for place, row in enumerate(rows.tolist())
    }
    return [found[row] for row in range(len(found))]
