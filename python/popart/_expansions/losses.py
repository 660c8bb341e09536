"""Losses, and CTC's decoder."""

from __future__ import annotations

import math

from popart._expansions.table import expands
from popart._protos import attributes
from popart._tensors import DataType, data_type
from popart._writer import Writer

# The least probabilities that PopART's likelihood takes: for its value, and for its gradient.
_FLOORS = 1e-7, 1e-10
_HALF_FLOORS = 6.104e-5, 6.104e-5


def _reduction(w: Writer) -> str:
    reduction = w.take("reduction", "Mean")
    if reduction not in ("Mean", "Sum", "None"):
        raise w.fail(f"the reduction is {reduction!r}. Give Mean, Sum or None.")
    return str(reduction)


def _reduced(w: Writer, terms: str) -> str:
    reduction = _reduction(w)
    if reduction == "None":
        return w.op("Identity", terms)
    return w.op(f"Reduce{reduction}", terms, keepdims=0)


@expands("IdentityLoss")
def _identity_loss(w: Writer) -> None:
    w.finish(_reduced(w, *w.inputs(1)))


@expands("L1")
def _l1(w: Writer) -> None:
    (x,) = w.inputs(1)
    factor = w.constant(w.take("lambda"), w.info(x).dataType())
    w.finish(_reduced(w, w.op("Mul", w.op("Abs", x), factor)))


def _logits(w: Writer, probabilities: str) -> str:
    """What they are the softmax of, over their last axis; or the empty name."""
    classes = w.info(probabilities).shape()[-1:]
    while node := w.bypassable_producer(probabilities):
        if node.op_type == "Softmax":
            shape = w.info(node.input[0]).shape()
            axis = attributes(node).get("axis", 1 if w.opset < 13 else -1)
            is_last = w.opset < 13 or math.prod(shape[axis:]) == shape[axis]
            return node.input[0] if is_last and [math.prod(shape[axis:])] == classes else ""
        if node.op_type not in ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"):
            break
        probabilities = node.input[0]
    return ""


def _with_gradient_of(w: Writer, value: str, other: str) -> str:
    nothing = w.op("Sub", other, w.engine_op("StopGradient", other))
    return w.op("Add", w.engine_op("StopGradient", value), nothing)


@expands("Nll")
def _nll(w: Writer) -> None:
    """After a softmax the gradient is p - onehot, however small the label's probability is."""
    scores, labels = w.inputs(2)
    info = w.info(scores)
    wide = DataType.FLOAT if info.dataType() is DataType.FLOAT16 else info.dataType()
    floor, gradient_floor = _FLOORS if wide is info.dataType() else _HALF_FLOORS
    ignored = {"ignore_index": w.take("ignoreIndex")} if "ignoreIndex" in w.attributes else {}
    classes = w.cast(
        labels, DataType.INT32 if w.dtype(labels) is DataType.UINT32 else DataType.INT64
    )

    def terms_of(op_type: str, values: str) -> str:
        return w.engine_op(op_type, values, classes, reduction="none", **ignored)

    if w.take("inputIsLogProbability", 0):
        terms = terms_of("NllLoss", w.cast(scores, wide))
    else:
        if logits := _logits(w, scores):
            terms = terms_of("CrossEntropyLoss", w.reshape(w.cast(logits, wide), info.shape()))
        else:
            p = w.cast(scores, wide)
            safe = _with_gradient_of(w, w.op("Max", p, w.constant(gradient_floor, wide)), p)
            terms = terms_of("NllLoss", w.op("Log", safe))
        terms = _with_gradient_of(w, w.op("Min", terms, w.constant(-math.log(floor), wide)), terms)

    if ignored and w.attributes.get("reduction", "Mean") == "Mean":
        w.take("reduction", "Mean")
        skipped = w.op("Equal", w.cast(classes, DataType.INT64), w.ints(ignored["ignore_index"]))
        count = w.op("ReduceSum", w.cast(w.op("Not", skipped), wide), keepdims=0)
        divisor = w.op("Max", count, w.constant(1, wide))
        loss = w.op("Div", w.op("ReduceSum", terms, keepdims=0), divisor)
    else:
        loss = _reduced(w, w.reshape(terms, w.info(labels).shape()))
    w.finish(w.cast(loss, info.dataType()))


@expands("Ctc")
def _ctc(w: Writer) -> None:
    scores, *others = w.inputs(4)
    dtype = data_type(w.take("outDataType", "UNDEFINED"))
    loss = w.engine_op(
        "CtcLoss",
        scores if dtype is DataType.UNDEFINED else w.cast(scores, dtype),
        *others,
        reduction=_reduction(w).lower(),
        blank=w.take("blank", 0),
        zero_infinity=w.take("zeroInfinity", 0),
    )
    # PopART's node has a second output, for its own backward pass.
    del w.node.output[1:]
    w.finish(loss)


@expands("CtcBeamSearchDecoder")
def _ctc_beam_search(w: Writer) -> None:
    settings = {name: w.take(name) for name in ("blank", "beam_width", "top_paths") if w.has(name)}
    totals, *labels = w.engine_ops("CtcBeamSearch", w.inputs(2), 3, **settings)
    w.finish(totals, *(w.cast(part, DataType.UINT32) for part in labels))
