"""`builder.aiGraphcore`: Graphcore's own ops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from popart._errors import UnknownName, popart_exception
from popart._graph_maker import GraphMaker
from popart._opsets import make_attribute
from popart._options import ReductionType
from popart._protos import GRAPHCORE
from popart._tensors import DataType, data_type

_MEAN = ReductionType.Mean


def _reduction(reduction: ReductionType) -> str:
    if not isinstance(reduction, ReductionType):
        raise popart_exception(f"reduction is {reduction!r}. Give a popart.ReductionType.")
    return "None" if reduction is ReductionType.NoReduction else reduction.name


class GraphcoreOpset:
    """The ops of the domain ai.graphcore."""

    def __init__(self, builder: GraphMaker) -> None:
        self._builder = builder

    def __getattr__(self, name: str) -> Any:
        known = ", ".join(op for op in dir(type(self)) if not op.startswith("_"))
        raise UnknownName(f"The op aiGraphcore.{name} is not supported. These are: {known}.")

    def _add(
        self, op_type: str, args: Sequence[str], name: object, outputs: int = 1, **settings: Any
    ) -> list[str]:
        given = {key: value for key, value in settings.items() if value is not None}
        attributes = [make_attribute(key, value, None) for key, value in given.items()]
        return self._builder.add_node(op_type, GRAPHCORE, args, outputs, attributes, name)

    def lstm(
        self, args: Sequence[str], outputFullSequence: int = 1, debugContext: object = ""
    ) -> list[str]:
        """Gives the output, [T, N, H] or its last step [N, H], and the last cell state [N, H].

        `args` are X [T, N, I] and the weights [4, I + H, H], then optionally the biases [4, H], the
        initial h and c [2, N, H], and the sequence lengths [N]. The gates are f, i, c, o.
        """
        return self._add("LSTM", args, debugContext, 2, outputFullSequence=int(outputFullSequence))

    def identityloss(
        self, args: Sequence[str], reduction: ReductionType = _MEAN, debugContext: object = ""
    ) -> str:
        return self._add("IdentityLoss", args, debugContext, reduction=_reduction(reduction))[0]

    def l1loss(
        self,
        args: Sequence[str],
        lambda_: float | None = None,
        reduction: ReductionType = _MEAN,
        debugContext: object = "",
        **keywords: float,
    ) -> str:
        """Reduces `lambda * |x|`. As a keyword the factor is `lambda`, or `lambda_`."""
        factor = keywords.pop("lambda", lambda_)
        if factor is None or keywords:
            raise popart_exception("l1loss takes args, lambda, reduction and debugContext.")
        settings: dict[str, Any] = {"lambda": float(factor), "reduction": _reduction(reduction)}
        return self._add("L1", args, debugContext, **settings)[0]

    def nllloss(
        self,
        args: Sequence[str],
        reduction: ReductionType = _MEAN,
        ignoreIndex: int | None = None,
        inputIsLogProbability: bool = False,
        debugContext: object = "",
    ) -> str:
        """`args` are the probabilities [..., classes] and the labels [...]."""
        return self._add(
            "Nll",
            args,
            debugContext,
            reduction=_reduction(reduction),
            ignoreIndex=ignoreIndex,
            inputIsLogProbability=int(inputIsLogProbability),
        )[0]

    def ctcloss(
        self,
        args: Sequence[str],
        reduction: ReductionType = _MEAN,
        blank: int = 0,
        outDataType: str | DataType = "UNDEFINED",
        zeroInfinity: bool = False,
        debugContext: object = "",
    ) -> str:
        """`args` are log-probabilities [T, N, C], targets [N, S], and the lengths [N] of each."""
        return self._add(
            "Ctc",
            args,
            debugContext,
            reduction=_reduction(reduction),
            blank=blank,
            outDataType=data_type(outDataType).name,
            zeroInfinity=int(zeroInfinity),
        )[0]

    def call(
        self, args: Sequence[str], num_outputs: int, callee: GraphMaker, debugContext: object = ""
    ) -> list[str]:
        return self._add("Call", args, debugContext, num_outputs, callee=callee.graph_proto())

    def detach(self, args: Sequence[str], debugContext: object = "") -> str:
        """The same value, through which no gradient passes."""
        return self._add("Detach", args, debugContext)[0]

    def gelu(self, args: Sequence[str], debugContext: object = "") -> str:
        """The tanh approximation."""
        return self._add("Gelu", args, debugContext)[0]

    def groupnormalization(
        self, args: Sequence[str], num_groups: int, epsilon: float = 1e-5, debugContext: object = ""
    ) -> list[str]:
        """Gives the output, and each group's mean and inverse standard deviation."""
        return self._add(
            "GroupNormalization", args, debugContext, 3, num_groups=num_groups, epsilon=epsilon
        )

    def nop(self, args: Sequence[str], debugContext: object = "") -> str:
        return self._add("Nop", args, debugContext)[0]

    def reshape(
        self, args: str | Sequence[str], shape: Sequence[int], debugContext: object = ""
    ) -> str:
        inputs = [args] if isinstance(args, str) else args
        return self._add("Reshape", inputs, debugContext, shape=shape)[0]

    def reverse(
        self, args: Sequence[str], dimensions: Sequence[int], debugContext: object = ""
    ) -> str:
        return self._add("Reverse", args, debugContext, dimensions=dimensions)[0]

    def scale(self, args: Sequence[str], scale: float, debugContext: object = "") -> str:
        return self._add("Scale", args, debugContext, scale=float(scale))[0]

    def slice(
        self,
        args: Sequence[str],
        ends: Sequence[int],
        starts: Sequence[int],
        axes: Sequence[int] | None = (),
        debugContext: object = "",
    ) -> str:
        bounds = {
            "ends": ends,
            "starts": starts,
            "axes": axes if axes is not None and len(axes) else None,
        }
        return self._add("Slice", args, debugContext, 1, **bounds)[0]

    def subsample(
        self, args: Sequence[str], strides: Sequence[int], debugContext: object = ""
    ) -> str:
        return self._add("Subsample", args, debugContext, strides=strides)[0]

    def swish(self, args: Sequence[str], debugContext: object = "") -> str:
        return self._add("Swish", args, debugContext)[0]
