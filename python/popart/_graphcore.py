"""`builder.aiGraphcore`: Graphcore's own ops."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from popart._enums import CollectiveOperator, InitType, ReductionType, ScatterReduction
from popart._errors import UnknownName, WrongArguments, popart_exception, suggestion
from popart._graph_maker import GraphMaker
from popart._opsets import make_attribute
from popart._protos import GRAPHCORE
from popart._refused import refusing
from popart._tensors import DataType, onnx_type

_MEAN = ReductionType.Mean


def _reduction(reduction: ReductionType) -> str:
    if not isinstance(reduction, ReductionType):
        raise popart_exception(f"reduction is {reduction!r}. Give a popart.ReductionType.")
    return "None" if reduction is ReductionType.NoReduction else reduction.name


def _op(op_type: str, outputs: int = 1, /, **defaults: Any) -> Callable[..., Any]:
    """A method that takes the inputs, then these attributes, then `debugContext`.

    An attribute whose default is `...` is required, and one that is None is left out.
    """
    by_place = functools.partial(inspect.Parameter, kind=inspect.Parameter.POSITIONAL_OR_KEYWORD)
    names = {"args": (), **defaults, "debugContext": ""}
    signature = inspect.Signature([by_place(name, default=value) for name, value in names.items()])

    def add(self: GraphcoreOpset, *values: Any, **keywords: Any) -> str | list[str] | None:
        for alias in ("debugPrefix", "debug_context"):
            if alias in keywords:
                keywords["debugContext"] = keywords.pop(alias)
        try:
            given = names | signature.bind(*values, **keywords).arguments
        except TypeError as error:
            raise WrongArguments(f"{op_type}: {error}. It takes {', '.join(names)}.") from None
        for name in (name for name, value in given.items() if value is ...):
            raise popart_exception(f"{op_type} needs the attribute {name}. Give it.")
        given |= {name: float(given[name]) for name in defaults if isinstance(names[name], float)}
        ids = self._add(op_type, given.pop("args"), given.pop("debugContext"), outputs, **given)
        return ids[0] if outputs == 1 else ids or None

    return add


def _flat(lists: Sequence[Sequence[int]]) -> list[int] | None:
    return [number for numbers in lists for number in numbers] or None


class GraphcoreOpset:
    """The ops of the domain ai.graphcore."""

    def __init__(self, builder: GraphMaker) -> None:
        self._builder = builder

    def __getattr__(self, name: str) -> Any:
        hint = suggestion(name, dir(type(self)), "docs/porting.md lists the ops.")
        raise UnknownName(f"The op aiGraphcore.{name} is not supported. {hint}")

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
        return self._add(
            "LSTM", args, debugContext, 2, output_full_sequence=int(outputFullSequence)
        )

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
            outDataType=onnx_type(outDataType),
            zeroInfinity=int(zeroInfinity),
        )[0]

    def call(
        self,
        args: Sequence[str],
        num_outputs: int,
        callee: GraphMaker,
        debugContext: object = "",
        debugName: object = "",
    ) -> list[str]:
        name = debugContext or debugName
        return self._add("Call", args, name, num_outputs, callee=callee.graph_proto())

    def packedDataBlock(
        self,
        args: Sequence[str],
        maxSequenceLengths: Sequence[int],
        resultSize: int,
        callbackBatchSize: int,
        callback: GraphMaker,
        debugName: object = "",
    ) -> str:
        """`args` are the data, offsets and lengths of each input, then the result's last two."""
        return self._add(
            "PackedDataBlock",
            args,
            debugName,
            maxSequenceLengths=maxSequenceLengths,
            resultSize=resultSize,
            callbackBatchSize=callbackBatchSize,
            callback=callback.graph_proto(),
        )[0]

    def batchnormalization(
        self,
        args: Sequence[str],
        num_outputs: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        debugContext: object = "",
    ) -> list[str]:
        """As ONNX's op, but the running variance is the unbiased one."""
        settings = {"epsilon": float(epsilon), "momentum": float(momentum), "unbiased_variance": 1}
        return self._add("BatchNormalization", args, debugContext, num_outputs, **settings)

    def init(
        self,
        shape: Sequence[int],
        data_type: DataType | int,
        init_type: InitType | int,
        batch_axis: object = -1,
        debugContext: object = "",
    ) -> str:
        """A tensor of zeros. The name may stand in the place of `batch_axis`."""
        name = debugContext if isinstance(batch_axis, int) else batch_axis
        settings = {"shape": shape, "data_type": int(data_type), "init_type": int(init_type)}
        return self._add("Init", [], name, 1, **settings)[0]

    def multiconv(
        self,
        args: Sequence[Sequence[str]],
        dilations: Sequence[Sequence[int]] = (),
        inDilations: Sequence[Sequence[int]] = (),
        pads: Sequence[Sequence[int]] = (),
        outPads: Sequence[Sequence[int]] = (),
        strides: Sequence[Sequence[int]] = (),
        *planning: object,
        debugContext: object = "",
        **named_planning: object,
    ) -> list[str]:
        """Several convolutions. The other arguments plan them on an IPU, and have no effect."""
        if not args or any(len(inputs) not in (2, 3) for inputs in args):
            raise popart_exception(
                "Give multiconv a list of [data, weights] or [data, weights, bias]."
            )
        return self._add(
            "MultiConv",
            [name for inputs in args for name in [*inputs, ""][:3]],
            debugContext,
            len(args),
            numConvs=len(args),
            dilations=_flat(dilations),
            inDilations=_flat(inDilations),
            pads=_flat(pads),
            outPads=_flat(outPads),
            strides=_flat(strides),
        )

    def reshape(
        self, args: str | Sequence[str], shape: Sequence[int], debugContext: object = ""
    ) -> str:
        inputs = [args] if isinstance(args, str) else args
        return self._add("Reshape", inputs, debugContext, shape=shape)[0]

    def slice(
        self,
        args: Sequence[str],
        ends: Sequence[int],
        starts: Sequence[int],
        axes: Sequence[int] | None = (),
        debugContext: object = "",
    ) -> str:
        chosen = axes if axes is not None and len(axes) else None
        return self._add("Slice", args, debugContext, ends=ends, starts=starts, axes=chosen)[0]

    def groupedscatterreduce(
        self,
        args: Sequence[str],
        axis_size: int,
        axis: int = -1,
        reduction: ScatterReduction = ScatterReduction.Sum,
        group_size: int = 1,
        enable_index_broadcast: int = 1,
        debugContext: object = "",
    ) -> str:
        """`args` are the values, their indices, and optionally what the result starts from."""
        return self._add(
            "ScatterReduce",
            args,
            debugContext,
            axis_size=axis_size,
            axis=axis,
            reduction=ScatterReduction(reduction).name.lower().replace("noreduction", "none"),
            group_size=group_size,
            enable_index_broadcast=enable_index_broadcast,
        )[0]

    def scatterreduce(
        self,
        args: Sequence[str],
        axis_size: int,
        axis: int = -1,
        reduction: ScatterReduction = ScatterReduction.Sum,
        enable_index_broadcast: int = 1,
        debugContext: object = "",
    ) -> str:
        return self.groupedscatterreduce(
            args, axis_size, axis, reduction, 1, enable_index_broadcast, debugContext
        )

    def _collective(
        self,
        op_type: str,
        args: Sequence[str],
        collectiveOperator: CollectiveOperator | None = None,
        commGroup: object = None,
        debugContext: object = "",
    ) -> str:
        """For one replica, which is all that a session takes with it."""
        if collectiveOperator is CollectiveOperator.SquareAdd:
            raise popart_exception("SquareAdd is not supported. Square the tensor, and use Add.")
        return self._add(op_type, args, debugContext)[0]

    replicatedallreduce = functools.partialmethod(_collective, "ReplicatedAllReduce")
    replicatedreducescatter = functools.partialmethod(_collective, "ReplicatedReduceScatter")

    abort = _op("Abort", 0)
    atan2 = _op("Atan2")
    bitwiseand = _op("BitwiseAnd")
    bitwisenot = _op("BitwiseNot")
    bitwiseor = _op("BitwiseOr")
    bitwisexnor = _op("BitwiseXnor")
    bitwisexor = _op("BitwiseXor")
    bucketize = _op("Bucketize", right=0)
    copyvarupdate = _op("CopyVarUpdate")
    ctcbeamsearchdecoder = _op("CtcBeamSearchDecoder", 3, blank=0, beam_width=100, top_paths=1)
    depthtospace = _op("DepthToSpace", blocksize=..., mode="DCR")
    detach = _op("Detach")
    dynamicadd = _op("DynamicAdd", axes=..., sizes=...)
    dynamicslice = _op("DynamicSlice", axes=..., sizes=..., noOverlap=0)
    dynamicupdate = _op("DynamicUpdate", axes=..., sizes=..., noOverlap=0)
    dynamiczero = _op("DynamicZero", axes=..., sizes=...)
    expm1 = _op("Expm1")
    fmod = _op("Fmod")
    gelu = _op("Gelu")
    geluerf = _op("GeluErf")
    groupedgather = _op("GroupedGather", axis=0, group_size=1)
    groupnormalization = _op("GroupNormalization", 3, num_groups=..., epsilon=1e-5)
    incrementmod = _op("IncrementMod", increment=..., modulus=...)
    log1p = _op("Log1p")
    nearbyint = _op("NearbyInt")
    nop = _op("Nop")
    normalize_image = _op("NormalizeImage", scale=1.0)
    reducemedian = _op("ReduceMedian", 2, axes=None, keepdims=1)
    remainder = _op("Remainder")
    reverse = _op("Reverse", dimensions=...)
    round = _op("Round")
    scale = _op("Scale", scale=...)
    scaledadd = _op("ScaledAdd", scale0=1.0, scale1=1.0)
    sequenceslice = _op("SequenceSlice", zeroUnused=0)
    shapeddropout = _op("ShapedDropout", shape=..., ratio=0.5)
    sort = _op("Sort", 2, axis=-1, descending=0, stable=0)
    subsample = _op("Subsample", strides=...)
    swish = _op("Swish")
    tensorremap = _op("TensorRemap", remap_type=0)
    splinebasis = splineweighting = refusing("A spline op", "Build it from aiOnnx's ops.")

    def printtensor(
        self,
        args: Sequence[str],
        print_gradient: int = 1,
        debugContext: object = "",
        title: str = "",
        summariseThreshold: int = 1000,
        edgeItems: int = 3,
        maxLineWidth: int = 75,
        digits: int = 8,
        *style: object,
        **named_style: object,
    ) -> str:
        """Writes the tensor to stderr after each step. The style of numbers is NumPy's."""
        return self._add(
            "PrintTensor",
            args,
            debugContext,
            print_gradient=print_gradient,
            title=title,
            summariseThreshold=summariseThreshold,
            edgeItems=edgeItems,
            maxLineWidth=maxLineWidth,
            digits=digits,
        )[0]
