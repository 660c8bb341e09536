"""`scan`: its arguments and options, and the choice of what runs the loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from recurra._core import Error
from recurra._torch.functions import Functions, active, unrecorded
from recurra._torch.loops.scan import Step, record_scan, watch_python_state
from recurra._torch.trees import Form, flatten, leaf_names, unflatten
from recurra.nn._function import is_exporting, is_traced
from recurra.nn._scan_function import run_scan

_Results = tuple[Sequence[Tensor], Sequence[Tensor]]


class _Tensors:
    """Nested tensors, among which there may be None."""

    def __init__(self, tree: object, what: str) -> None:
        leaves, form = flatten(tree)
        for leaf in leaves:
            if not isinstance(leaf, Tensor | None):
                raise Error(f"{what} holds a {type(leaf).__name__}. Give tensors, nested or not.")
        self.tensors = [leaf for leaf in leaves if leaf is not None]
        self._form: Form = form
        self.keys = [
            name
            for name, leaf in zip(leaf_names(form, ""), leaves, strict=True)
            if leaf is not None
        ]
        self._gaps = [leaf is None for leaf in leaves]

    def nest(self, tensors: Sequence[Tensor]) -> Any:
        each = iter(tensors)
        return unflatten([None if gap else next(each) for gap in self._gaps], self._form)


def _by_row(flags: Tensor, tensor: Tensor) -> Tensor:
    if tensor.dim() == 0 or tensor.shape[0] != flags.shape[0]:
        raise Error(
            f"there are {flags.shape[0]} lengths, but a state, frame or result has shape "
            f"{list(tensor.shape)}. Give each the batch as its first axis."
        )
    return flags[(slice(None), *[None] * (tensor.dim() - 1))]


def _within(given: Any, steps: int) -> Tensor:
    """[time, batch]: whether the row has that step."""
    lengths = torch.as_tensor(given)
    if lengths.dim() != 1 or lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise Error(
            f"lengths is {lengths.dtype} of shape {list(lengths.shape)}. Give one integer "
            "for each row."
        )
    if not is_traced() and ((lengths < 0) | (lengths > steps)).any():
        raise Error(
            f"lengths is {lengths.tolist()}. Give numbers from 0 to the {steps} time steps."
        )
    return torch.arange(steps)[:, None] < lengths


def _masked(step: Step) -> Step:
    """The last frame says which rows go on. The others keep their state, and give zeros."""

    def kept(flags: Tensor, tensor: Tensor) -> Tensor:
        return torch.where(_by_row(flags, tensor), tensor, tensor.new_zeros(()))

    def masked(states: Sequence[Tensor], frames: Sequence[Tensor]) -> Any:
        *own, flags = frames
        new, ys = step(states, [kept(flags, frame) for frame in own])
        pairs = zip(new, states, strict=True)
        return [torch.where(_by_row(flags, a), a, b) for a, b in pairs], [
            kept(flags, y) for y in ys
        ]

    return masked


def _in_a_capture(
    capture: Functions, user_step: object, step: Step, states: Any, sequences: Any, reverse: bool
) -> _Results:
    """The tensors that it gives have the right shapes, and the first trip's elements."""
    recorder = capture.recorder
    check = watch_python_state(user_step, recorder)
    final, stacked = record_scan(recorder, step, states, sequences, reverse)
    check()
    with unrecorded():
        steps = len(sequences[0])
        final = [(tensor.clone(), value) for tensor, value in final]
        stacked = [(y.expand(steps, *y.shape).clone(), value) for y, value in stacked]
        for tensor, value in final + stacked:
            recorder.aliases.add_owner(tensor, value)
    return [tensor for tensor, _ in final], [tensor for tensor, _ in stacked]


def _as_pytorchs_operator(step: Step, states: Any, sequences: Any, reverse: bool) -> _Results:
    from torch._higher_order_ops.scan import scan as standard_scan

    def without_aliases(old: Any, frames: Any) -> Any:
        new, ys = step(old[1:] if not states else old, frames)
        return [t.clone() for t in (new if states else old)], [y.clone() for y in ys]

    # It needs a state, and takes no tensor twice.
    first = [state.clone() for state in states] or [sequences[0].new_zeros(1)]
    final, ys = standard_scan(
        without_aliases, first, [x.clone() for x in sequences], reverse=reverse
    )
    return final if states else [], ys


def _as_a_python_loop(step: Step, states: Any, sequences: Any, reverse: bool) -> _Results:
    order, results = -1 if reverse else 1, []
    for frames in list(zip(*(x.unbind() for x in sequences), strict=True))[::order]:
        states, ys = step(states, frames)
        results.append(ys)
    return states, [torch.stack(parts) for parts in zip(*results[::order], strict=True)]


def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    state: Any,
    xs: Any,
    *,
    batch_first: bool = False,
    reverse: bool = False,
    lengths: Tensor | Sequence[int] | None = None,
) -> tuple[Any, Any]:
    """Runs `state, y = step(state, x)` for each frame `x` of `xs`, in the engine.

    It gives the last state and the stacked `y`. All four may be any nesting of tensors. Python runs
    `step` once for each call, and gradients reach all that it closes over.

    Args:
        step: Gives a state of the shapes and element types that it takes.
        state: That before the first frame.
        xs: With time as the first axis.
        batch_first: Time is the second axis, of `xs` and of the stacked results.
        reverse: Go from the last frame to the first. The results keep the order of `xs`.
        lengths: Each row's frames. Past them its state stays, and its results are zeros. The batch
            is the first axis of each state, frame and result.

    Raises:
        Error: The step cannot be captured, or the arguments do not fit together.
    """
    if torch.compiler.is_compiling() and not is_exporting():
        options = {"batch_first": batch_first, "reverse": reverse, "lengths": lengths}
        return torch.compiler.disable(scan)(step, state, xs, **options)  # type: ignore[no-any-return]
    first, frames, axis = _Tensors(state, "the state"), _Tensors(xs, "xs"), int(batch_first)
    counts = [x.shape[axis] if x.dim() > axis else 0 for x in frames.tensors]
    if not counts or counts[0] == 0 or any(count != counts[0] for count in counts[1:]):
        raise Error(
            f"xs has tensors of the shapes {[list(x.shape) for x in frames.tensors]}. Give them "
            f"one length, of at least 1, along axis {axis}."
        )
    seen: list[_Tensors] = []

    def flat_step(states: Sequence[Tensor], own: Sequence[Tensor]) -> Any:
        result = step(first.nest(states), frames.nest(own))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise Error(f"the step gave a {type(result).__name__}. Return a pair, (state, y).")
        new, ys = _Tensors(result[0], "the step's state"), _Tensors(result[1], "the step's result")
        kinds = [[(t.dtype, list(t.shape)) for t in part] for part in (states, new.tensors)]
        if kinds[0] != kinds[1] or new.keys != first.keys:
            raise Error(
                f"the step takes a state of {kinds[0]}, but gives one of {kinds[1]}, or nests it "
                "in another way. Start from a state like the one that it gives."
            )
        if not is_exporting():
            seen[:] = [ys]
        return new.tensors, ys.tensors

    sequences = [x.transpose(0, 1) if batch_first else x for x in frames.tensors]
    trip: Step = flat_step
    if lengths is not None:
        trip, sequences = _masked(flat_step), [*sequences, _within(lengths, counts[0])]
    if (capture := active.get()) is not None:
        final, ys = _in_a_capture(capture, step, trip, first.tensors, sequences, reverse)
    elif is_exporting():
        example = step(state, frames.nest([x[0] for x in sequences[: len(counts)]]))
        seen.append(_Tensors(example[1], "the step's result"))
        final, ys = _as_pytorchs_operator(trip, first.tensors, sequences, reverse)
    elif is_traced():
        final, ys = _as_a_python_loop(trip, first.tensors, sequences, reverse)
    else:
        final, ys = run_scan(step, trip, first.tensors, sequences, reverse)
    ys = [y.transpose(0, 1) if batch_first and y.dim() > 1 else y for y in ys]
    return first.nest(final), seen[0].nest(ys)
