"""Runs each ATen call as PyTorch would, and adds what it computes to a graph.

Autograd is switched off meanwhile, so composite ops such as `linear` and `lstm` arrive whole,
before they have written their operands' sizes into the ops that they are made of.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from recurra._torch import rules
from recurra._torch.aliases import Aliases, Owner, View, owner_of, storage_of
from recurra._torch.graph import Graph, Value
from recurra._torch.lines import refusal, user_line
from recurra._torch.sizes import Size, current, decide, every, now, pin, pinned

aten = torch.ops.aten
_KEYS: Any = torch._C.DispatchKey
_AUTOGRAD = functools.reduce(
    lambda keys, key: keys.add(key),
    [_KEYS.AutogradOther, _KEYS.AutogradNestedTensor, _KEYS.ADInplaceOrView],
    torch._C.DispatchKeySet(_KEYS.AutogradFunctionality),
)
_CUSTOM_APPLY = torch.autograd.Function.apply.__func__.__code__  # type: ignore[attr-defined]
_TO_PYTHON = frozenset(["_local_scalar_dense", "item", "is_nonzero"])
_RESHAPING_IN_PLACE = frozenset(["squeeze_", "unsqueeze_", "t_", "transpose_", "detach_"])
# Python reaches these without calling a function of `torch`.
_CALLED_BY_CONSTRUCTORS = frozenset(["detach", "empty", "lift_fresh", "to"])


class _Op(NamedTuple):
    name: str
    rule: rules.Rule | None
    writes: list[int]
    """The positions of the arguments that it may change."""
    is_in_place: bool


@functools.cache
def _describe(func: OpOverload) -> _Op:
    name, overload = func._schema.name.removeprefix("aten::"), func._schema.overload_name
    arguments = func._schema.arguments
    writes = [n for n, a in enumerate(arguments) if a.alias_info and a.alias_info.is_write]
    is_in_place = writes == [0] and not arguments[0].kwarg_only
    rule = None
    if is_in_place or not writes:
        for stem in [name, name[:-1]] if is_in_place else [name]:
            rule = rule or rules.find(stem, overload)
    return _Op(name, rule, writes or rules.UNDECLARED_WRITES.get(name, []), is_in_place)


@functools.cache
def _decompositions() -> Any:
    from torch._decomp import core_aten_decompositions

    return core_aten_decompositions()


def _each(function: Callable[[Any], Any], argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [_each(function, item) for item in argument]
    return function(argument)


def _tensors(argument: Any) -> list[Tensor]:
    if isinstance(argument, list | tuple):
        return [tensor for item in argument for tensor in _tensors(item)]
    return [argument] if isinstance(argument, Tensor) else []


class Recorder(TorchDispatchMode):
    """A tensor that it has not seen made is `outer`, and becomes an input of the graph.

    `wants_gradient` says which of those the engine will differentiate by.
    """

    def __init__(self, graph: Graph, wants_gradient: Callable[[Tensor], bool]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.graph = graph
        self.aliases = Aliases()
        self.outer: list[tuple[Owner, Value]] = []
        """Each with the input that it was at the start."""
        self.depth = 0
        """How many functions of `torch` are running."""
        self._wants_gradient = wants_gradient
        self._backups: dict[Owner, Tensor] = {}
        self._notes = rules.Notes()
        self._composite: str | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Or the first call would import torch._dynamo, which takes seconds.

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Afterwards, the outer tensors and PyTorch's random state are as they were before."""
        random_state = torch.get_rng_state()
        try:
            with torch._C._ExcludeDispatchKeyGuard(_AUTOGRAD), self:
                yield
        finally:
            torch.set_rng_state(random_state)
            for owner, backup in self._backups.items():
                owner.tensor.data.copy_(backup)

    # Tensors and their values.

    def add_input(self, tensor: Tensor, is_open: bool = False) -> Owner:
        if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_nested:
            raise refusal(
                f"a tensor is {tensor.layout} on {tensor.device}. Give dense tensors on the CPU."
            )
        value = self.graph.input(tensor.dtype, tensor.shape, is_open)
        value.tracked = self._wants_gradient(tensor)
        owner = self.aliases.add_owner(tensor, value, is_outer=True)
        self.outer.append((owner, value))
        return owner

    def held(self, tensor: Tensor) -> Owner | View:
        return self.aliases.find(tensor) or self.add_input(tensor)

    def value(self, tensor: Tensor) -> Value:
        """Called with PyTorch's function modes off, as are the methods below."""
        return self.aliases.read(self.held(tensor))

    def is_open(self, tensor: Tensor) -> bool:
        """Whether other calls may give it another shape. Asking takes in no pending write."""
        held = self.held(tensor)
        return (held.value if isinstance(held, Owner) else self.aliases.read(held)).is_open

    def to_python(self, tensor: Tensor, use: str) -> None:
        """Python is about to read the tensor's elements."""
        value = self.value(tensor)
        if value.varies or value.is_open:
            pin(value)
            with torch._C._DisableTorchDispatch():
                elements = self.graph.constant(tensor.tolist(), tensor.dtype)
            decide(every(value.equals(elements)), use)

    def number(self, tensor: Tensor) -> Any:
        """The tensor's one element: a Size, if it is an integer that other calls may change."""
        with torch._C._DisableTorchDispatch():
            element = tensor.item()
        value = self.value(tensor)
        if type(element) is not int or not (value.varies or value.is_open):
            self.to_python(tensor, "item")
            return element
        # A value of its own, since a tensor of this number keeps a fixed shape.
        scalar = value.then("Reshape", []).to(torch.int64).then("Identity")
        scalar.is_open = True
        return Size.of(scalar, element)

    def operand(self, argument: Any) -> Any:
        """An argument as a rule takes it."""
        if not isinstance(argument, Tensor):
            return current(argument)
        value = self.value(argument)
        if torch.is_grad_enabled() or not value.tracked:
            return value
        self._refuse_custom_backward()
        return value.stopped()

    def _cuts_gradient(self, tensor: Tensor) -> bool:
        return not torch.is_grad_enabled() and self.aliases.is_tracked(self.held(tensor))

    def _refuse_custom_backward(self) -> None:
        frame: Any = sys._getframe()
        while frame is not None and not torch._C._is_fwd_grad_enabled():
            if frame.f_code is _CUSTOM_APPLY:
                raise refusal(
                    f"{frame.f_locals['cls'].__name__} is an autograd.Function, whose backward "
                    "cannot be captured. Write it with detach, as in y + (z - y).detach(), which "
                    "has the value of z and the gradient of y."
                )
            frame = frame.f_back

    def _back_up(self, tensor: Tensor) -> None:
        held = self.held(tensor)
        owner = owner_of(held)
        if owner.is_outer and self._cuts_gradient(tensor):
            raise refusal(
                "this line changes a tensor that is being trained, which a capture cannot follow. "
                "Change it between steps."
            )
        for other, _ in self.outer:
            if storage_of(other.tensor) == storage_of(owner.tensor) and other not in self._backups:
                self._backups[other] = other.tensor.clone()

    # Calls.

    def __torch_dispatch__(
        self, func: OpOverload, types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        with torch._C.DisableTorchFunction():
            return self.record(func, args, kwargs or {})

    def record(self, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Called with this mode off."""
        op = _describe(func)
        if func.namespace == "profiler":
            return func(*args, **kwargs)
        self.graph.line = user_line()
        if self.depth == 0 and op.name not in _CALLED_BY_CONSTRUCTORS:
            # TorchScript or an extension is running, which reads sizes unseen.
            for _, value in self.outer:
                pin(value)
        if op.name in _TO_PYTHON:
            return self.number(args[0]) if op.name != "is_nonzero" else bool(self.number(args[0]))
        if op.name == "lift_fresh":
            if self.aliases.find(args[0]) is None:
                self.aliases.add_owner(
                    args[0], self.graph.constant(args[0].tolist(), args[0].dtype)
                )
            return args[0]
        if op.name == "detach":
            return self._detach(args[0], func(args[0]))
        if op.name in _RESHAPING_IN_PLACE:
            return self._reshape_in_place(func, args)
        if op.name in ("select", "unbind") and not self._cuts_gradient(args[0]):
            return self._take_rows(func, *args)
        if op.rule is not None and (result := self._apply(op, func, args, kwargs)) is not None:
            return result
        return self._decompose(op, func, args, kwargs)

    def _detach(self, source: Tensor, result: Tensor) -> Tensor:
        held = self.held(source)
        if self.aliases.is_tracked(held):
            self._refuse_custom_backward()
            self.aliases.add_owner(result, self.aliases.read(held).stopped())
        else:
            self.aliases.add_view(result, held, Value.stopped, detaches=True)
        return result

    def _reshape_in_place(self, func: OpOverload, args: Sequence[Any]) -> Tensor:
        tensor: Tensor = args[0]
        held = self.held(tensor)
        if isinstance(held, Owner) and held.is_outer:
            if func is aten.detach_.default and not tensor.requires_grad:
                return tensor
            raise refusal(
                "this line reshapes or detaches a parameter, buffer or argument in place. Assign "
                "the result of the method without the underscore."
            )
        # Another object takes the tensor's place, and the tensor becomes a view of that.
        self.aliases.rename(tensor, aten.alias(tensor))
        overloads = getattr(aten, _describe(func).name[:-1])
        functional = getattr(overloads, func._overloadname, None) or overloads.int
        result = self.record(functional, [held.tensor, *args[1:]], {})
        self.aliases.rename(result, tensor.as_strided_(result.shape, result.stride()))
        return tensor

    def _take_rows(self, func: OpOverload, tensor: Tensor, axis: int = 0, index: Any = None) -> Any:
        """The rows get their values when they are read, so that writing to one reads nothing."""
        held, index = self.held(tensor), current(index)
        result = func(tensor, axis) if index is None else func(tensor, axis, now(index))
        axis %= tensor.dim()
        if index is None:
            pinned(self.value(tensor), axis)
        for position, row in enumerate(result) if index is None else [(index, result)]:
            make = functools.partial(rules.select_row, self._notes, axis=axis, index=position)
            self.aliases.add_view(row, held, make, row=(axis, position))
        return result

    def _apply(self, op: _Op, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """None if the rule does not cover these arguments."""
        rule = op.rule
        assert rule is not None
        widens = rules.computes(rule)

        def operand(argument: Any) -> Any:
            value = self.operand(argument)
            is_half = widens and isinstance(value, Value) and value.dtype == torch.float16
            return value.to(torch.float32) if is_half else value

        operands = [_each(operand, argument) for argument in args]
        options = {name: _each(operand, option) for name, option in kwargs.items()}
        for tensor in _tensors([args[n] for n in op.writes if n < len(args)]):
            self._back_up(tensor)
        examples = [_each(now, argument) for argument in args]
        result = func(*examples, **{name: _each(now, option) for name, option in kwargs.items()})
        call = rules.Call(self.graph, self._notes, examples, result, widens)
        values = rule(call, *operands, **options)
        if values is NotImplemented:
            if op.is_in_place:
                raise self._unsupported(op.name)
            return None
        for position, value in call.writes.items():
            self.aliases.write(self.held(args[position]), value.stopped().to(args[position].dtype))
        if op.is_in_place:
            self._write(args[0], values.to(args[0].dtype))
            return result

        is_one = isinstance(result, Tensor)
        source = args[0] if args and isinstance(args[0], Tensor) else None
        pairs = [(result, values)] if is_one else zip(result, values, strict=True)
        for n, (tensor, value) in enumerate(pairs):
            if self.aliases.find(tensor) is not None:
                continue  # The op gave back an argument.
            value = value.to(tensor.dtype)
            if (
                source is None
                or storage_of(tensor) != storage_of(source)
                or self._cuts_gradient(source)
            ):
                self.aliases.add_owner(tensor, value)
                continue

            def make(parent: Value, n: int = n) -> Value:
                made: Any = rule(call, parent, *operands[1:], **options)
                part: Value = made if is_one else made[n]
                return part.to(parent.dtype)

            self.aliases.add_view(tensor, self.held(source), make, value)
        return result

    def _write(self, tensor: Tensor, value: Value) -> None:
        if self._cuts_gradient(tensor):
            # Autograd has not seen the change, and passes the gradient on as it is.
            old = self.value(tensor)
            value = value + (old - old.stopped())
        self.aliases.write(self.held(tensor), value)

    def _decompose(
        self, op: _Op, func: OpOverload, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        if op.is_in_place:
            functional = getattr(getattr(aten, op.name[:-1], None), func._overloadname, None)
            if functional is None or torch.Tag.inplace_view in func.tags:
                raise self._unsupported(op.name)
            return self.record(
                aten.copy_.default, [args[0], self.record(functional, args, kwargs)], {}
            )
        if op.writes:
            out, rest = kwargs.get("out"), {k: v for k, v in kwargs.items() if k != "out"}
            with self:
                result = None if out is None else func.overloadpacket(*args, **rest)
            if out is None or result is None or result.shape != out.shape:
                raise self._unsupported(f"{op.name} with out=")
            return self.record(aten.copy_.default, [out, result], {})
        is_composite = torch._C._dispatch_has_kernel_for_dispatch_key(
            func.name(), _KEYS.CompositeImplicitAutograd
        )
        if not is_composite and func not in _decompositions():
            raise self._unsupported(op.name)
        parts = func.decompose if is_composite else _decompositions()[func]
        if torch.Tag.pointwise not in func.tags and op.name not in rules.BLIND_TO_SIZES:
            for tensor in _tensors([*args, *kwargs.values()]):
                pin(self.value(tensor))

        def fixed(argument: Any) -> Any:
            return int(current(argument)) if isinstance(argument, torch.SymInt) else argument

        outermost, self._composite = self._composite, self._composite or op.name
        try:
            with self:
                result = parts(
                    *_each(fixed, args), **{k: _each(fixed, v) for k, v in kwargs.items()}
                )
            if result is NotImplemented:
                raise self._unsupported(op.name)
            return result
        finally:
            self._composite = outermost

    def _unsupported(self, name: str) -> Exception:
        within = f", a part of {self._composite}" if self._composite else ""
        return refusal(
            f"the engine lacks PyTorch's {name}{within}. Write it with other operators, move it "
            "to the data, or keep PyTorch's training loop with recurra.nn."
        )
