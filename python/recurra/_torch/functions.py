"""Follows the functions of `torch` that Python calls, for what never reaches the dispatcher.

That is whatever hands Python a tensor's sizes or elements, indexing, and the calls of autograd.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from recurra._torch import indexing
from recurra._torch.aliases import owner_of
from recurra._torch.lines import refusal
from recurra._torch.recorder import Recorder
from recurra._torch.sizes import pin, product, size, sizes
from recurra._torch.trees import flatten

aten = torch.ops.aten

active: contextvars.ContextVar[Functions | None] = contextvars.ContextVar("active", default=None)
"""The capture that this thread is in."""

TO_PYTHON = frozenset(
    {"__array__", "__bool__", "__complex__", "__dlpack__", "__float__", "__index__", "__int__"}
    | {"__reduce_ex__", "data_ptr", "is_nonzero", "numpy", "storage", "untyped_storage"}
)
_OF_LAYOUT = frozenset(["is_contiguous", "is_same_size", "nbytes", "storage_offset", "stride"])
_OF_AUTOGRAD = frozenset(
    ["backward", "grad", "register_hook", "register_post_accumulate_grad_hook"]
)
_CONSTRUCTORS = frozenset(["as_tensor", "asarray", "new_tensor", "tensor"])
# Their arguments are numbers, for which a tensor may stand.
_OF_NUMBERS = frozenset(["arange", "empty", "ones", "rand", "randn", "zeros"])
_METHODS_OF_NUMBERS = frozenset(["expand", "new_ones", "new_zeros", "repeat", "reshape", "view"])
_CHECKS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


@functools.cache
def _opened(function: types.FunctionType) -> Callable[..., Any]:
    """A copy that does not hand itself to the mode again, so that the mode sees what it calls."""
    namespace = function.__globals__ | dict.fromkeys(_CHECKS, lambda *_: False)
    copy = types.FunctionType(
        function.__code__, namespace, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Inside a capture, lets PyTorch compute what is no part of the graph."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class Functions(TorchFunctionMode):
    """A front end with rules of its own overrides `call`."""

    allows_python_randomness = False

    def __init__(self, recorder: Recorder) -> None:
        super().__init__()
        self.recorder = recorder
        self._opened: object = None

    @contextlib.contextmanager
    def capturing(self) -> Iterator[None]:
        token = active.set(self)
        try:
            with self.recorder.recording(), self:
                yield
        finally:
            active.reset(token)

    def __torch_function__(
        self, func: Any, kinds: object, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name == "__get__":
            name = getattr(func.__self__, "__name__", "")
        if torch._C._are_functorch_transforms_active():
            raise refusal("torch.func's transforms cannot be captured. Write out the batch axis.")
        self.recorder.depth += 1
        try:
            return self.call(name, func, args, kwargs)
        finally:
            self.recorder.depth -= 1

    def _shape(self, tensor: Tensor) -> torch.Size:
        is_open = self.recorder.is_open(tensor)
        return torch.Size(sizes(self.recorder.value(tensor))) if is_open else tensor.shape

    def call(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder = self.recorder
        if name == "shape":
            return self._shape(args[0])
        if name == "data":
            return args[0].detach()
        if name == "requires_grad":
            return recorder.value(args[0]).tracked or args[0].requires_grad
        if name in ("size", "numel", "nelement"):
            result = func(*args, **kwargs)
            if name != "size":
                return product(self._shape(args[0]))
            axis = args[1] if len(args) > 1 else kwargs.get("dim")
            if axis is None:
                return self._shape(args[0])
            return size(recorder.value(args[0]), axis) if recorder.is_open(args[0]) else result
        if name in ("__getitem__", "__setitem__"):
            if indexing.is_regular(args[1]):
                use: Any = indexing.get_item if name == "__getitem__" else indexing.set_item
                return use(*args, recorder.number)
            pin(recorder.value(args[0]))
        elif name == "item":
            return recorder.number(args[0])
        elif name == "tolist":
            return self._to_list(args[0])
        elif name in TO_PYTHON or name in ("__repr__", "__format__"):
            return self._to_python(name, func, args, kwargs)
        elif name in ("equal", "allclose"):
            same = torch.eq if name == "equal" else torch.isclose
            if name == "equal" and self._shape(args[0]) != self._shape(args[1]):
                return False
            return self._to_python("__bool__", bool, [same(*args, **kwargs).all()], {})
        elif name in _OF_LAYOUT:
            for tensor in args:
                if isinstance(tensor, Tensor):
                    pin(recorder.value(tensor))
        elif name in _CONSTRUCTORS:
            return self._construct(name, func, args, kwargs)
        elif name in _OF_NUMBERS or name in _METHODS_OF_NUMBERS:
            kept = name in _METHODS_OF_NUMBERS
            args = (*args[:kept], *map(self._numbers, args[kept:]))
        elif name == "_pad_packed_sequence":
            with unrecorded():  # Its C++ signature would fix the length.
                return recorder.record(aten._pad_packed_sequence.default, args, kwargs)
        elif name == "__deepcopy__":
            return args[0].detach().clone()
        elif name in ("requires_grad_", "retain_grad", "__set__"):
            return self._set(name, func, *args, **kwargs)
        elif name in _OF_AUTOGRAD or name in ("apply_", "map_", "map2_"):
            raise refusal(
                f"{name} calls Python from inside PyTorch, or uses its autograd, and cannot be "
                "captured. To clip, give clip_norm. For the rest, keep PyTorch's training loop "
                "with recurra.nn."
            )
        if not isinstance(func, types.FunctionType) or func is self._opened:
            return func(*args, **kwargs)
        outer, self._opened = self._opened, func
        try:
            with self:
                return _opened(func)(*args, **kwargs)
        finally:
            self._opened = outer

    def _numbers(self, argument: Any) -> Any:
        if isinstance(argument, tuple | list):
            return [self._numbers(item) for item in argument]
        return self.recorder.number(argument) if indexing.is_number(argument) else argument

    def _to_python(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if name not in ("__repr__", "__format__"):
            self.recorder.to_python(args[0], name)
        with unrecorded():
            result = func(*args, **kwargs)
        if name in ("numpy", "__array__"):
            result.flags.writeable = False  # No capture would see the write.
        return result

    def _to_list(self, tensor: Tensor) -> Any:
        if tensor.dim() == 1 and indexing.is_number(tensor.new_zeros(())):
            return [self.recorder.number(element) for element in tensor.unbind()]
        return self._to_python("tolist", Tensor.tolist, [tensor], {})

    def _construct(self, name: str, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        position = int(name == "new_tensor")
        data = args[position] if len(args) > position else kwargs.get("data", kwargs.get("obj"))
        if not any(isinstance(leaf, Tensor | torch.SymInt) for leaf in flatten(data)[0]):
            return func(*args, **kwargs)
        if isinstance(data, Tensor) and name in ("as_tensor", "asarray"):
            return func(*args, **kwargs)

        def joined(item: Any, is_whole: bool = False) -> Tensor:
            if isinstance(item, list | tuple):
                return torch.stack([joined(inner) for inner in item])
            if not isinstance(item, Tensor):
                return torch.full((), item, dtype=dtype)
            return item.detach().clone() if is_whole else item.detach().reshape(())

        dtype = kwargs.get("dtype") or (args[0].dtype if position else None)
        result = joined(data, is_whole=True)
        return result if dtype is None else result.to(dtype)

    def _set(self, name: str, func: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        attribute = getattr(func.__self__, "__name__", "") if name == "__set__" else name
        held = self.recorder.held(tensor)
        wanted = args[0] if args else kwargs.get("requires_grad", True)
        if attribute == "retain_grad" or (
            attribute.startswith("requires_grad")
            and (wanted == tensor.requires_grad or (wanted and not owner_of(held).is_outer))
        ):
            # A gradient that only autograd's own calls could read changes no result.
            return tensor if name == "requires_grad_" else None
        raise refusal(
            f"this line sets a tensor's {attribute.rstrip('_')}, which a capture cannot follow. "
            "Use detach, or copy_ on a buffer, or do it between steps."
        )
