"""A module as plain ONNX, with each axis open that the module lets vary."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from recurra._core import Error
from recurra._session import Session
from recurra._torch.arguments import argument_names
from recurra._torch.capture import Capture, Output, capture
from recurra._torch.functions import Functions
from recurra._torch.graph import Value, needed
from recurra._torch.lines import user_line
from recurra._torch.loops.looping import Looping
from recurra._torch.programs import as_array
from recurra._torch.surroundings import Surroundings
from recurra._torch.trees import flatten, leaf_names, unflatten
from recurra._torch.writer import Port, serialize

_Axis: TypeAlias = tuple[str, int]
_Weights: TypeAlias = list[tuple[Port, NDArray[Any]]]

# The axes of one size are tried together in all ways, if they are no more than these.
_MOST_TIED_AXES = 8


def _comparison(holds: Value) -> tuple[Value, Value] | None:
    """The sides of a guard that marks a range of sizes, such as `T > 100`.

    An equality either fails at other sizes or is an identity. A plain size against 0 or 1 is how
    PyTorch finds an empty tensor or squeezes an axis.
    """
    node = holds.node
    if node is None or node.op_type == "Equal":
        return None
    if node.op_type == "Not":
        node = node.reads()[0].node
    if node is None or len(sides := node.reads()) != 2:
        return None
    is_size = [side.node is not None and side.node.op_type == "Gather" for side in sides]
    is_small = [side.array is not None and side.array.max() <= 1 for side in sides]
    return None if any(is_size) and any(is_small) else (sides[0], sides[1])


class _Prober:
    """Runs the graph on inputs of other sizes."""

    def __init__(
        self, made: Capture, feeds: list[tuple[Port, NDArray[Any]]], weights: _Weights, count: int
    ) -> None:
        self._feeds, self._count = {port.name: array for port, array in feeds}, count
        guards = [holds for holds in made.graph.guards if not holds.varies]
        self.ranges = {holds: sides for holds in guards if (sides := _comparison(holds))}
        self._guard_count = len(guards)
        values = [*made.outputs[:count], *guards, *itertools.chain(*self.ranges.values())]
        outputs = [Port(f"probe:{n}", value) for n, value in enumerate(values)]
        model = serialize(made.graph, [port for port, _ in feeds], outputs, weights)
        self._session = Session(model, threads=1)
        self._usual = self._session.run(None, self._feeds)
        self.moving: set[Value] = set()
        """Those of `ranges` that an open axis bears on."""

    def shapes(self, axes: Sequence[_Axis] = (), length: int = 0) -> list[tuple[int, ...]] | None:
        """Those of the outputs with these axes grown, if the graph takes that."""
        feeds = dict(self._feeds)
        for name, axis in axes:
            feeds[name] = feeds[name].take(range(length), axis, mode="clip")
        try:
            results = self._session.run(None, feeds) if axes else self._usual
        except Error:
            return None
        first_side = self._count + self._guard_count
        if not all(results[self._count : first_side]):
            return None
        for n, (new, old) in enumerate(zip(results, self._usual, strict=True)):
            if n >= first_side and not np.array_equal(new, old):
                self.moving.add(list(self.ranges)[(n - first_side) // 2])
        return [result.shape for result in results[: self._count]]


def _open_axes(prober: _Prober, shapes: dict[str, list[Any]], outputs: list[list[Any]]) -> None:
    """Writes a name into the shapes for each group of axes that can grow together."""
    by_length: dict[int, list[_Axis]] = {}
    for name, shape in shapes.items():
        for axis, length in enumerate(shape):
            by_length.setdefault(length, []).append((name, axis))
    usual = [list(shape) for shape in outputs]
    for length, axes in by_length.items():
        counts = range(1, len(axes) + 1) if len(axes) <= _MOST_TIED_AXES else (1, len(axes))
        for group in itertools.chain(*(itertools.combinations(axes, n) for n in counts)):
            if length == 0 or not (closed := [(n, a) for n, a in group if shapes[n][a] == length]):
                continue
            grown = [length + 1, length + 4]
            if (found := prober.shapes(group, grown[0])) is None:
                continue
            if (again := prober.shapes(group, grown[1])) is None:
                continue
            label = "{}_{}".format(*closed[0])
            for name, axis in closed:
                shapes[name][axis] = label
            for shape, *seen in zip(outputs, usual, found, again, strict=True):
                for axis, (old, *new) in enumerate(zip(*seen, strict=True)):
                    if new != [old, old]:
                        shape[axis] = label if new == grown and shape[axis] == length else None


def _checked(value: Value, guards: Sequence[Value]) -> Value:
    """The value, by way of an index that is out of range unless the guards hold."""
    if not guards:
        return value
    holds = guards[0]
    for guard in guards[1:]:
        holds &= guard
    zero = value.graph.integers([0]).then("Gather", (~holds).to(torch.int64))
    return value.then("Reshape", value.then("Shape") + zero, allowzero=1)


def export(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    """The module as it is now, given an example of its arguments."""
    try:
        return _export(module, args, kwargs, rolls=True)
    except Exception:
        # Not every loop can serve all lengths. A fault of the module's own comes again.
        return _export(module, args, kwargs, rolls=False)


def _export(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], rolls: bool) -> bytes:
    leaves, form = flatten((args, kwargs))

    def call(*given: Any) -> Any:
        own_args, own_kwargs = unflatten(given, form)
        return module(*own_args, **own_kwargs)

    tensors = [n for n, leaf in enumerate(leaves) if isinstance(leaf, Tensor)]
    surroundings = Surroundings([module])
    mode: Any = functools.partial(Looping, surroundings) if rolls else Functions
    with torch.no_grad():
        made = capture(
            call, leaves, surroundings, lambda _: False, open=tensors, is_plain=True, mode=mode
        )
    labels = argument_names(module, args, kwargs)
    own = {id(t): name for name, t in (*module.named_parameters(), *module.named_buffers())}
    feeds: _Weights = []
    weights: _Weights = []
    for value, tensor, position in made.inputs:
        if position is not None and position < len(leaves):
            feeds.append((Port(labels[position], value), as_array(tensor)))
        else:
            weights.append(
                (Port(own.get(id(tensor), f"tensor:{value.id}"), value), as_array(tensor))
            )

    stem = "" if made.result.form and made.result.form[1] else "output"
    named = zip(leaf_names(made.result.form, stem), made.result.leaves, strict=True)
    taken = {port.name for port, _ in feeds + weights}
    names = [f"output.{n}" if n in taken else n for n, leaf in named if isinstance(leaf, Output)]
    if not names:
        raise Error("forward gives no tensor, so there is nothing to save. Return its outputs.")
    prober = _Prober(made, feeds, weights, len(names))
    shapes: dict[str, list[Any]] = {port.name: list(array.shape) for port, array in feeds}
    if (usual := prober.shapes()) is None:
        raise Error("what forward assumes of its sizes does not hold in the engine. Report this.")
    results: list[list[Any]] = [list(shape) for shape in usual]
    _open_axes(prober, shapes, results)

    kept = [
        holds
        for holds, guard in made.graph.guards.items()
        if holds in prober.moving or (holds.varies and not guard.is_check)
    ]
    outputs = [
        Port(name, _checked(value, kept), [None] * len(shape) if _is_ragged(value) else shape)
        for name, value, shape in zip(names, made.outputs, results, strict=False)
    ]
    inputs = [port._replace(shape=shapes[port.name]) for port, _ in feeds]
    parameters = [name for name, _ in module.named_parameters()]
    model = serialize(made.graph, inputs, outputs, weights, parameters)
    if rolls and kept:
        Session(model, threads=1).run(None, {port.name: array for port, array in feeds})
    _warn_of_state(made, len(leaves))
    return model


def _is_ragged(value: Value) -> bool:
    """Whether the data may decide its shape."""
    return any(
        node.outputs[0].varies and node.op_type in ("NonZero", "Identity")
        for node in needed(value.graph.nodes, [value])
    )


def _warn_of_state(made: Capture, argument_count: int) -> None:
    written = [made.inputs[position] for position, _ in made.effects.writes]
    read = {id(input.tensor) for input in made.inputs}
    replaced = flatten([change.old for change in made.changes])[0]
    if any(input.position is None or input.position >= argument_count for input in written) or any(
        id(old) in read for old in replaced
    ):
        warnings.warn_explicit(
            "forward keeps state in the module, and each run of the saved model starts from what "
            "that is now. To carry it, pass it in and out of forward.",
            UserWarning,
            *user_line(),
        )
