"""Takes arguments and results apart, those of the program's own classes too."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from torch import Tensor
from torch.utils import _pytree as pytree

from poptorch._errors import Error
from recurra._torch import trees

# The containers that PyTorch knows; and in them, dataclasses and subclasses of those containers.
Structure: TypeAlias = tuple[pytree.TreeSpec, trees.Form]


def take_apart(tree: object) -> tuple[list[Any], Structure]:
    parts, outer = pytree.tree_flatten(tree)
    leaves, inner = trees.flatten(parts)
    return leaves, (outer, inner)


def put_together(leaves: Iterable[Any], structure: Structure) -> Any:
    outer, inner = structure
    return pytree.tree_unflatten(trees.unflatten(leaves, inner), outer)


def refuse_hidden_tensors(leaves: Iterable[object]) -> None:
    """Such a tensor would stay as it was traced."""
    for leaf in leaves:
        is_object = not isinstance(leaf, Tensor) and hasattr(leaf, "__dict__")
        if is_object and any(isinstance(part, Tensor) for part in trees.flatten(vars(leaf))[0]):
            raise Error(
                f"forward gives a {type(leaf).__name__} that holds tensors. Make it a dataclass, "
                "or give poptorch.registerCustomArgParser a parser for it."
            )


class ICustomArgParser(abc.ABC):
    """Takes an object apart into its tensors, and makes one like it from others."""

    @abc.abstractmethod
    def yieldTensors(self, struct: Any) -> Iterator[Tensor]: ...

    @abc.abstractmethod
    def reconstruct(self, original_structure: Any, tensor_iterator: Iterator[Tensor]) -> Any: ...


@dataclasses.dataclass
class _Original:
    """As in PopTorch, a trace serves all objects of a class, whatever else they hold."""

    struct: Any = dataclasses.field(repr=False, compare=False)


def registerCustomArgParser(arg_data_type: type, arg_parser: ICustomArgParser | None) -> None:
    """None takes a parser away again."""
    if not isinstance(arg_parser, ICustomArgParser | None):
        raise Error(f"arg_parser is a {type(arg_parser).__name__}. Give an ICustomArgParser.")
    if arg_data_type in pytree.SUPPORTED_NODES:
        pytree._deregister_pytree_node(arg_data_type)
    if arg_parser is not None:
        pytree._private_register_pytree_node(
            arg_data_type,
            lambda struct: (list(arg_parser.yieldTensors(struct)), _Original(struct)),
            lambda tensors, original: arg_parser.reconstruct(original.struct, iter(tensors)),
        )
