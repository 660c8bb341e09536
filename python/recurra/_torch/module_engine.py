"""The engine's Trainer for a PyTorch module: it takes the calls that `_core.Trainer` takes."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from recurra import _core
from recurra._core import Error
from recurra._torch.arguments import argument_names, as_tensor, split_feeds
from recurra._torch.capture import Capture, Output, Template, capture
from recurra._torch.export import export
from recurra._torch.functions import Functions
from recurra._torch.graph import Graph, Value
from recurra._torch.lines import refusal, user_line
from recurra._torch.loops.looping import Looping
from recurra._torch.programs import Program, Programs, as_array
from recurra._torch.samples import ModuleReader
from recurra._torch.surroundings import Surroundings
from recurra._torch.terms import Terms, find_terms
from recurra._torch.trees import flatten, leaf_names, map_leaves, unflatten
from recurra._torch.writer import Port, serialize
from recurra._training.batches import Piece
from recurra._training.group import Group
from recurra._training.settings import first_judge, loss_names
from recurra._training.targets import TargetParts

Arrays = dict[str, NDArray[Any]]
_NO_TARGET = (None, None, None, None)
_RECORD = "module"
_BUFFER = "buffer/"


def _holder_model(parameters: Mapping[str, Tensor], judged: Sequence[str]) -> bytes:
    """A model that does nothing but hold them, and has the names that the losses look for."""
    graph = Graph()
    weights = [
        (Port(name, graph.input(tensor.dtype, tensor.shape)), as_array(tensor))
        for name, tensor in parameters.items()
    ]
    outputs = [Port(f"held:{port.name}", port.value, port.value.shape) for port, _ in weights]
    outputs += [outputs[0]._replace(name=name) for name in sorted({*judged} - {"", *parameters})]
    return serialize(graph, [], outputs, weights)


def _parameters(module: nn.Module) -> dict[str, Tensor]:
    """In the engine's order."""
    found: dict[str, Tensor] = dict(sorted(module.named_parameters(), key=lambda pair: pair[0]))
    if not found:
        raise Error("the module has no parameters to train. Give it some.")
    for name, tensor in found.items():
        if nn.parameter.is_lazy(tensor):
            raise Error(f"the parameter {name!r} has no shape yet. Call the module once first.")
        if not tensor.is_cpu or tensor.dtype not in (torch.float32, torch.float64):
            raise Error(
                f"the parameter {name!r} is {tensor.dtype} on the device {tensor.device}. Give a "
                "module on the CPU, in float32 or float64."
            )
    return found


def _buffers(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_buffers())


def _left_out(
    module: nn.Module, trainable: Sequence[str] | None, frozen: Sequence[str]
) -> set[str]:
    """The names of the parameters that the two options keep from training."""
    first: dict[int, str] = {}
    names = {
        name: first.setdefault(id(tensor), name)
        for name, tensor in module.named_parameters(remove_duplicate=False)
    }

    def matched(option: str, patterns: Sequence[str]) -> Iterator[str]:
        for pattern in patterns:
            regex = re.compile(".*".join(map(re.escape, pattern.split("*"))))
            if not (found := [names[name] for name in names if regex.fullmatch(name)]):
                raise Error(
                    f"{option} names {pattern!r}, which matches no parameter. Use the names that "
                    "named_parameters gives."
                )
            yield from found

    kept = set(names.values() if trainable is None else matched("trainable", trainable))
    return set(names.values()) - kept | set(matched("frozen", frozen))


class ModuleEngine:
    """`loss` is None for the loss that `core` has by name."""

    def __init__(
        self,
        core: _core.Trainer,
        module: nn.Module,
        loss: Callable[..., Any] | None,
        frozen: Collection[str],
        output: str | None,
        group: Group | None,
    ) -> None:
        self._core, self._module, self._loss = core, module, loss
        self._frozen, self._output = set(frozen), output
        self._runner = _core.CapturedTrainer(core)
        self._programs = Programs([module, loss], self._follow)
        self._lock = _core.TurnLock()
        self._is_busy = self._is_capturing = False
        self._group = group
        self._example: tuple[tuple[Any, ...], dict[str, Any]] | None = None
        self._arena_bytes = 0
        self._follow()
        self.options, self.set_optimizer = core.options, core.set_optimizer
        self.steps, self.skipped_steps = core.steps, core.skipped_steps
        self.pending_steps = core.pending_steps
        self.reset_state = core.reset_state
        self.reader = ModuleReader(module, loss, first_judge(core.options()))

    @classmethod
    def start(
        cls, module: nn.Module, loss: Any, options: _core.TrainerOptions, group: Group | None
    ) -> ModuleEngine:
        if options.state or options.carry_cell_state:
            raise Error(
                "a module carries its own state. Leave out state, and let forward keep it in an "
                "attribute or a buffer: self.h = h.detach()."
            )
        if options.tied is not None:
            raise Error("a module ties its own parameters: b.weight = a.weight. Leave out tied.")
        if options.losses and options.output:
            raise Error("each of several losses names its own output. Leave out output.")
        parameters = _parameters(module)
        frozen, output = _left_out(module, options.trainable, options.frozen), options.output
        options.trainable, options.frozen, options.output = list(parameters), [], ""
        core = _core.Trainer(_holder_model(parameters, options.judged), options)
        # In a group, these are the first rank's by now.
        first = core.weights() if group is not None else {}
        engine = cls(core, module, loss, frozen, output or None, group)
        if group is not None:
            buffers = engine._copy_buffers()
            shared = [np.array(b if group.rank == 0 else 0 * b, "d") for b in buffers.values()]
            group.sum(shared)
            for buffer, values in zip(buffers.values(), shared, strict=True):
                buffer[...] = values
            engine.restore(first | buffers)
        return engine

    # The module's tensors.

    def _follow(self) -> None:
        """Points the engine at the parameters, wherever they lie now."""
        parameters = _parameters(self._module)
        if list(parameters) != self._core.trainable:
            odd = sorted(parameters.keys() ^ set(self._core.trainable))[0]
            raise Error(
                f"the module's parameters are not those that the trainer began with: only one of "
                f"them has {odd!r}. Give that module, or make a new Trainer."
            )
        for tensor in parameters.values():
            if not tensor.is_contiguous():
                tensor.data = tensor.data.contiguous()
        arrays = list(map(as_array, parameters.values()))
        self._runner.lend(arrays)
        self._parameters, self._lent = parameters, arrays
        self._floats = next(iter(parameters.values())).dtype

    def _announce(self) -> None:
        """Tells autograd that the engine has written to the parameters."""
        torch.autograd.graph.increment_version(list(self._parameters.values()))

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        with self._lock:
            if self._is_busy:
                raise Error("the trainer was called from inside its own step. Wait for it to end.")
            self._is_busy = True
            try:
                yield
            finally:
                self._is_busy = False

    @contextlib.contextmanager
    def _capturing(self) -> Iterator[None]:
        self._is_capturing = True
        try:
            yield
        finally:
            self._is_capturing = False

    def is_running(self) -> bool:
        """Whether ending the call now changes nothing."""
        return self._is_capturing or self._core.is_running()

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        modes = [(part, part.training) for part in self._module.modules()]
        self._module.eval()
        try:
            yield
        finally:
            for part, mode in modes:
                vars(part)["training"] = mode

    @property
    def trainable(self) -> list[str]:
        with self._lock:
            self._follow()
            parameters = self._parameters.items()
            return [name for name, p in parameters if p.requires_grad and name not in self._frozen]

    def weights(self) -> Arrays:
        with self._lock:
            return {name: as_array(self._parameters[name]).copy() for name in self.trainable}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        with self._turn():
            self._follow()
            self._core.set_weights(map_leaves(_detached, weights))
            self._announce()

    def snapshot(self) -> Arrays:
        with self._lock:
            return self.weights() | self._copy_buffers()

    def _copy_buffers(self) -> Arrays:
        return {_BUFFER + name: as_array(b).copy() for name, b in _buffers(self._module).items()}

    def restore(self, snapshot: Mapping[str, NDArray[Any]]) -> None:
        with self._lock:
            self.set_weights({n: a for n, a in snapshot.items() if not n.startswith(_BUFFER)})
            for name, buffer in _buffers(self._module).items():
                saved = torch.tensor(snapshot.get(_BUFFER + name, as_array(buffer)))
                if saved.shape == buffer.shape:
                    buffer.detach().copy_(saved)
                else:  # State, which has the size of a batch.
                    buffer.data = saved

    # Calls of the module.

    def _run(
        self,
        feeds: Any,
        parts: TargetParts | None,
        wanted: tuple[str, ...] | None,
        piece: int = 0,
        shows: bool = False,
    ) -> tuple[Program, list[NDArray[Any]]]:
        """Without `parts` there is no loss. `wanted` is None where there are no gradients, and
        otherwise names the arguments that have them. With `shows`, the program's result is what the
        loss has judged."""
        args, kwargs = split_feeds(feeds)
        target = None
        if parts is not None and self._loss is not None:
            if parts[1] is not None:
                raise Error("a loss that is a function takes no mask. Put it in the target.")
            target = parts[0]
        leaves, form = flatten((args, kwargs, target))
        leaves = [as_tensor(leaf, self._floats) for leaf in leaves]
        is_named = parts is not None and self._loss is None
        fed = map_leaves(_detached, parts) if parts and is_named else _NO_TARGET

        def call(*given: Any) -> Any:
            own_args, own_kwargs, own_target = unflatten(given, form)
            outputs = self._module(*own_args, **own_kwargs)
            if parts is None:
                return outputs
            judged: Any
            if self._loss is None:
                judged = self._judged(outputs)
                outputs = judged[0]
            else:
                judged = _one_number(self._loss(outputs, own_target)), own_target
            return judged, outputs if shows else None

        def build(surroundings: Surroundings, open: Collection[int], rolls: bool) -> Program:
            self._follow()
            labels = argument_names(self._module, args, kwargs)
            trained = self.trainable if wanted is not None else []
            tracked = {id(self._parameters[name]) for name in trained}
            if wanted is not None:
                self._refuse_hooks()
            with (
                self._capturing(),
                torch.inference_mode(False),
                torch.set_grad_enabled(wanted is not None),
            ):
                made = capture(
                    call,
                    leaves,
                    surroundings,
                    lambda t: bool(wanted) or id(t) in tracked,
                    open=open,
                    mode=functools.partial(Looping, surroundings) if rolls else Functions,
                )
            return self._compile(made, leaves, labels, parts is not None, wanted, trained)

        found = self._programs.run(
            (form, parts is None, wanted, shows),
            leaves,
            build,
            lambda program: self._runner.run(program.engine, program.arrays, fed, piece),
        )
        self._example = args, kwargs
        return found

    def _judged(self, outputs: Any) -> list[Tensor]:
        leaves, form = flatten(outputs)
        named = zip(leaf_names(form, ""), leaves, strict=True)
        tensors = {name: leaf for name, leaf in named if isinstance(leaf, Tensor)}
        first = self._output or next(iter(tensors), "")
        names = [name or first for name in self.options().judged]
        for name in names:
            if name not in tensors:
                raise Error(
                    f"forward gives no tensor {name!r} for the loss to judge. Name one of its "
                    f"outputs, {list(tensors)}, or give the loss as a function."
                )
        return [tensors[name] for name in names]

    def _refuse_hooks(self) -> None:
        hooked = [n for n, p in self._parameters.items() if p._backward_hooks]
        hooked += [n for n, p in self._parameters.items() if p._post_accumulate_grad_hooks]
        for name, part in self._module.named_modules():
            if any(part._get_backward_hooks()) or part._get_backward_pre_hooks():
                hooked.append(name or "the module")
        if hooked:
            raise refusal(
                f"{hooked[0]!r} has a hook on its gradient, which the engine cannot call. To "
                "freeze a weight, set requires_grad; to clip, give clip_norm."
            )

    def _compile(
        self,
        made: Capture,
        arguments: Sequence[Any],
        labels: Sequence[str],
        has_loss: bool,
        wanted: tuple[str, ...] | None,
        trained: Sequence[str],
    ) -> Program:
        own = {id(tensor): name for name, tensor in self._parameters.items()}
        ports = []
        for n, (value, tensor, position) in enumerate(made.inputs):
            is_fed = position is not None and position < len(arguments)
            name = own.get(id(tensor), f"tensor:{n}")
            if position is not None and position < len(labels):
                name = f"argument:{labels[position]}"
            ports.append(Port(name, value, [None] * value.rank if value.is_open else value.shape))
            given = arguments[position] if position is not None and is_fed else tensor
            if wanted == () and id(given) not in own and getattr(given, "requires_grad", False):
                _warn_of_untrained()
        for position, _ in made.effects.writes:
            if ports[position].name in self._parameters:
                raise refusal(
                    f"forward changes the parameter {ports[position].name!r} in place. Make it a "
                    "buffer, or change it between steps."
                )
        read = {port.name for port in ports}
        names = [name for name in trained if name in read]
        names += [f"argument:{name}" for name in wanted or ()]

        head: list[Value] = []
        kind = _core.CapturedLoss.NONE
        if has_loss:
            made.result, shown = _halves(made.result)
            head, kind = self._loss_outputs(made)
            # The loss and the target are no results.
            for leaf in made.result.leaves:
                if isinstance(leaf, Output):
                    made.outputs[leaf.position] = made.graph.constant(0, torch.int64)
            made.result = shown
        values = [*head, made.guards(), *made.outputs]
        outputs = [Port(f"output:{n}", value) for n, value in enumerate(values)]
        engine = _core.CapturedPass(self._core, serialize(made.graph, ports, outputs), kind, names)
        return Program(made, engine, len(arguments))

    def _loss_outputs(self, made: Capture) -> tuple[list[Value], _core.CapturedLoss]:
        loss, *targets = (made.outputs[o.position] for o in made.result.leaves if type(o) is Output)
        if self._loss is None:
            return [loss, *targets], _core.CapturedLoss.NAMED
        fed = [*targets, *(input.value for input in made.inputs)]
        terms = find_terms(loss) or Terms(fed[0].then("Size"), is_sum=False)
        kind = _core.CapturedLoss.SUM if terms.is_sum else _core.CapturedLoss.MEAN
        return [loss, terms.number], kind

    def _judge(
        self,
        pieces: Sequence[Piece],
        wanted: tuple[str, ...] | None,
        shown: list[Any] | None = None,
    ) -> tuple[Program | None, list[Tensor]]:
        """Runs the loss, unless this rank's shard is empty. The last piece's effects are left to
        the caller."""
        if self._group is not None and all(_is_empty(feeds, parts[0]) for feeds, parts in pieces):
            self._follow()
            self._runner.run_nothing()
            return None, []
        for n, (feeds, parts) in enumerate(pieces):
            program, arrays = self._run(feeds, parts, wanted, n, shown is not None)
            is_last, is_read = n + 1 == len(pieces), program.effects or shown is not None
            outputs = list(map(torch.from_numpy, arrays)) if is_read else []
            if shown is not None:
                shown.append(program.result.fill(outputs))
            if len(pieces) > 1:
                is_finite = self._runner.add_piece(wanted is not None, is_last)
                if is_finite and not is_last:
                    program.effects.apply(program.inputs, outputs)
        return program, outputs

    def run(
        self, pieces: Sequence[Piece], trains: bool, shows: bool
    ) -> tuple[float, float, float, bool, list[Any]]:
        shown: list[Any] = []
        with self._turn():
            if trains:
                return *self._step(*self._judge(pieces, (), shown if shows else None)), shown
            with self._evaluating():
                program, outputs = self._judge(pieces, None, shown if shows else None)
                if program is not None:
                    program.effects.apply(program.inputs, outputs)
                return *self._runner.evaluate(), 0.0, False, shown

    def _step(
        self, program: Program | None, outputs: Sequence[Tensor]
    ) -> tuple[float, float, float, bool]:
        statistics = self._next_statistics(program, outputs)
        result = self._runner.step(list(statistics.values()))
        if not result[3]:
            self._announce()
            if program is not None:
                program.effects.apply(program.inputs, outputs)
            for buffer, mean in statistics.items() if result[1] else ():
                buffer.copy_(torch.from_numpy(mean))
        if program is not None:
            self._arena_bytes = program.engine.arena_bytes()
            program.drop_arguments()
        return result

    def _next_statistics(
        self, program: Program | None, outputs: Sequence[Tensor]
    ) -> dict[Tensor, NDArray[Any]]:
        """In a group, this rank's running statistics, which are to be averaged."""
        if self._group is None:
            return {}
        written = (
            {program.inputs[n]: outputs[k] for n, k in program.effects.writes} if program else {}
        )
        return {
            buffer: as_array(written.get(buffer, buffer)).copy()
            for part in self._module.modules()
            if isinstance(part, _NormBase) and part.training
            for buffer in (part.running_mean, part.running_var)
            if buffer is not None
        }

    def evaluate(self, feeds: Any, parts: TargetParts) -> float:
        with self._turn(), self._evaluating():
            self._judge([(feeds, parts)], None)
            return self._runner.evaluate()[0]

    def float_inputs(self, feeds: Any) -> list[str]:
        args, kwargs = split_feeds(feeds)
        leaves = [as_tensor(leaf, self._floats) for leaf in flatten((args, kwargs))[0]]
        named = zip(argument_names(self._module, args, kwargs), leaves, strict=True)
        return [name for name, leaf in named if torch.is_tensor(leaf) and leaf.is_floating_point()]

    def gradients(self, feeds: Any, parts: TargetParts, inputs: Sequence[str]) -> Arrays:
        for name in sorted(set(inputs) - set(floats := self.float_inputs(feeds))):
            raise Error(f"forward has no float argument {name!r}. Name some of {floats}.")
        with self._turn():
            self._judge([(feeds, parts)], tuple(inputs))
            found = self._runner.gradients()
            names = [*self.trainable, *(name for name in found if name.startswith("argument:"))]
            return {name.removeprefix("argument:"): found[name] for name in names}

    def predict(self, feeds: Any) -> Any:
        with self._turn(), self._evaluating():
            program, arrays = self._run(feeds, None, None)
            outputs = list(map(torch.from_numpy, arrays))
            program.effects.apply(program.inputs, outputs)
            program.drop_arguments()
            return program.result.fill(outputs)

    def flush(self) -> bool:
        with self._turn():
            self._follow()
            self._announce()
            return self._core.flush()

    def arena_bytes(self) -> int:
        return self._arena_bytes

    # Files.

    def serialize(self, example: Any = None) -> bytes:
        with self._turn(), self._evaluating():
            given = self._example if example is None else split_feeds(example)
            if given is None:
                raise Error(
                    "the trainer has not seen the module's arguments yet. Take a step first, or "
                    "give example= as for predict."
                )
            return export(self._module, *map_leaves(lambda x: as_tensor(x, self._floats), given))

    def checkpoint(self, path: str | os.PathLike[str], attachments: Arrays) -> None:
        record = {
            "frozen": sorted(self._frozen),
            "output": self._output,
            "is_named": self._loss is None,
        }
        with self._lock:
            if not self._is_busy:
                self._follow()
            own = {_RECORD: np.frombuffer(json.dumps(record).encode(), np.uint8)}
            self._core.checkpoint(path, attachments | own | self._copy_buffers())

    @classmethod
    def resume(
        cls,
        core: _core.Trainer,
        attachments: Arrays,
        module: nn.Module,
        loss: Any,
        group: Group | None,
    ) -> ModuleEngine:
        """Takes its own attachments out, and changes the module only if it fits the checkpoint."""
        try:
            record = json.loads(attachments.pop(_RECORD).tobytes())
            frozen, output, is_named = set(record["frozen"]), record["output"], record["is_named"]
        except (ValueError, TypeError, KeyError, RecursionError):
            raise Error(
                "the checkpoint is damaged: its record of the module cannot be read. Resume from "
                "an earlier one."
            ) from None
        if is_named and loss not in (None, name := loss_names(core.options())):
            raise Error(f"the checkpoint's loss is {name!r}. Leave out loss.")
        if not is_named and not callable(loss):
            raise Error(
                "the checkpoint's loss was a function, which no file holds. Give it as loss."
            )
        saved = core.weights()
        saved |= {n: attachments.pop(n) for n in list(attachments) if n.startswith(_BUFFER)}
        engine = cls(core, module, None if is_named else loss, frozen, output, group)
        engine.restore(saved)
        return engine


def _halves(pair: Template) -> tuple[Template, Template]:
    assert pair.form is not None
    first, second = pair.form[2]
    count = len(leaf_names(first, ""))
    return Template(pair.leaves[:count], first), Template(pair.leaves[count:], second)


def _detached(leaf: Any) -> Any:
    return as_array(leaf) if isinstance(leaf, Tensor) else leaf


def _one_number(loss: object) -> Tensor:
    if not (isinstance(loss, Tensor) and loss.is_floating_point() and loss.numel() == 1):
        what = f"{loss.dtype} of shape {list(loss.shape)}" if isinstance(loss, Tensor) else loss
        raise Error(f"the loss gave {what}. Make it give one float, as a tensor.")
    return loss.reshape(()) if loss.dim() else loss


def _is_empty(feeds: Any, target: Any) -> bool:
    def sizes(tree: Any) -> list[int]:
        arrays = [leaf for leaf in flatten(tree)[0] if isinstance(leaf, Tensor | np.ndarray)]
        return [int(np.prod(array.shape)) for array in arrays]

    return 0 in sizes(feeds) and not any(sizes(target))


def _warn_of_untrained() -> None:
    warnings.warn_explicit(
        "the loss reads a tensor that requires a gradient, but is no parameter of the module, so "
        "nothing trains it. Make it a part of the module, or detach it.",
        UserWarning,
        *user_line(),
    )
