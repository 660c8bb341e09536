"""The nodes that the sweep of ops times, by family."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Weight:
    """Random numbers of this shape that the model holds."""

    shape: Shape


@dataclasses.dataclass(frozen=True)
class Case:
    op: str
    inputs: Sequence[Shape | Weight | NDArray[Any] | None]
    """A shape stands for random data, and an array for a constant that has no gradient."""
    attributes: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    pytorch: Callable[..., torch.Tensor] | None = None
    """The same, of the data and the weights. Without it, only the forward pass is timed."""
    dtype: str = "float32"
    channels_last: bool = False
    """Whether the node stands between two Transposes, as Keras exports it."""
    result_dtype: str | None = None
    outputs: int = 1

    def __str__(self) -> str:
        def sizes(values: Any) -> str:
            return "x".join(map(str, values)) if isinstance(values, list | tuple) else str(values)

        def show(value: Shape | Weight | NDArray[Any]) -> str:
            if isinstance(value, np.ndarray):
                return str(value.tolist() if value.size < 9 else f"({sizes(value.shape)})")
            return sizes(value.shape if isinstance(value, Weight) else value)

        words = [self.op, *(show(value) for value in self.inputs if value is not None)]
        words += [f"{name}={sizes(value)}" for name, value in self.attributes.items()]
        return " ".join([*words, self.dtype, *["channels last"] * self.channels_last])


def _ints(*values: int) -> NDArray[np.int64]:
    return np.array(values, np.int64)


def _pool(kind: str, x: Shape, kernel: Shape, strides: Shape, pad: int = 0, **more: Any) -> Case:
    attributes: dict[str, Any] = {"kernel_shape": kernel, "strides": strides}
    if pad:
        attributes["pads"] = (pad,) * 2 * len(kernel)
    function = getattr(functional, f"{kind[:3].lower().replace('e', 'g')}_pool{len(kernel)}d")
    options = {"count_include_pad": False} if kind == "Average" else {}

    def pytorch(data: torch.Tensor) -> Any:
        return function(data, kernel, strides, pad, **options)

    return Case(f"{kind}Pool", [x], attributes, pytorch, **more)


def pools() -> Iterator[Case]:
    for kind in ("Max", "Average"):
        for stride in (2, 3, 4, 5, 8):
            yield _pool(kind, (1, 32, 4000), (stride,), (stride,))
            yield _pool(kind, (1, 32, 100, 40), (1, stride), (1, stride))
        yield _pool(kind, (1, 32, 4000), (3,), (1,), 1)
        yield _pool(kind, (8, 64, 30), (3,), (3,))
        yield _pool(kind, (1, 16, 4000), (25,), (10,))
        for x in ((1, 1, 200, 257), (1, 32, 100, 80), (4, 128, 12, 10), (1, 64, 300, 5)):
            for kernel, stride, pad in ((2, 2, 0), (3, 2, 1), (3, 1, 1), (3, 3, 0)):
                yield _pool(kind, x, (kernel,) * 2, (stride,) * 2, pad)
        yield _pool(kind, (1, 64, 16, 100), (2, 1), (2, 1))
        yield _pool(kind, (1, 8, 16, 32, 32), (2, 2, 2), (2, 2, 2))
        for channels, stride in itertools.product((3, 32), (2, 3)):
            x = (1, channels, 100, 80)
            yield _pool(kind, x, (stride,) * 2, (stride,) * 2, channels_last=True)
        yield _pool(kind, (1, 32, 100, 80), (2, 2), (2, 2), dtype="float16")
        reduce = torch.amax if kind == "Max" else torch.mean
        for x in ((1, 256, 7, 7), (1, 32, 100, 80), (8, 128, 2, 3)):
            yield Case(f"Global{kind}Pool", [x], {}, lambda x, f=reduce: f(x, (2, 3), True))
    for dtype in ("float64", "uint8"):
        yield _pool("Max", (1, 32, 100, 80), (2, 2), (2, 2), dtype=dtype)


def _conv(
    x: Shape,
    outputs: int,
    kernel: Shape,
    stride: int | Shape = 1,
    groups: int = 1,
    dilation: int = 1,
    transposed: bool = False,
    **more: Any,
) -> Case:
    strides = (stride,) * len(kernel) if isinstance(stride, int) else stride
    pads = tuple((size - 1) // 2 * dilation for size in kernel)
    attributes: dict[str, Any] = {"strides": strides, "pads": pads * 2}
    if groups > 1:
        attributes["group"] = groups
    if dilation > 1:
        attributes["dilations"] = (dilation,) * len(kernel)
    w = (x[1], outputs // groups) if transposed else (outputs, x[1] // groups)
    function = getattr(functional, f"conv{'_transpose' * transposed}{len(kernel)}d")

    def pytorch(*tensors: torch.Tensor) -> Any:
        return function(*tensors, strides, pads, groups=groups, dilation=dilation)

    inputs: list[Shape | Weight] = [x, Weight((*w, *kernel)), Weight((outputs,))]
    return Case("Conv" + "Transpose" * transposed, inputs, attributes, pytorch, **more)


def convolutions_1d() -> Iterator[Case]:
    for inputs, outputs in ((1, 32), (4, 8), (40, 64), (128, 128), (64, 1)):
        for kernel, stride in ((1, 1), (3, 1), (5, 2), (9, 3), (16, 8)):
            yield _conv((1, inputs, 32000 // (inputs + 3)), outputs, (kernel,), stride)
    for stride in (1, 2, 4):
        yield _conv((1, 128, 500), 128, (7,), stride, groups=128)
        yield _conv((1, 64, 200), 32, (2 * stride,), stride, transposed=True)
    yield _conv((1, 64, 500), 64, (3,), dilation=8)
    yield _conv((1, 64, 500), 64, (5,), groups=4)
    yield _conv((16, 64, 20), 64, (3,))
    yield _conv((1, 1, 16000), 258, (256,), 128)
    yield _conv((1, 40, 500), 64, (5,), channels_last=True)
    yield _conv((1, 64, 500), 64, (5,), groups=64, channels_last=True)


def convolutions_2d() -> Iterator[Case]:
    for inputs, outputs in ((1, 8), (1, 32), (2, 16), (3, 16), (4, 4), (8, 8), (8, 16), (16, 2)):
        for kernel, stride in ((3, 1), (3, 2), (5, (1, 2)), (7, 3)):
            yield _conv((1, inputs, 64, 129), outputs, (kernel, kernel), stride)
    for x in ((1, 16, 48, 80), (1, 32, 32, 50), (1, 64, 16, 20), (4, 128, 6, 5), (1, 32, 200, 4)):
        for kernel, stride in ((1, 1), (3, 1), (3, 2)):
            yield _conv(x, x[1], (kernel, kernel), stride)
        for kernel, stride in ((3, 1), (3, 2), (5, 1)):
            yield _conv(x, x[1], (kernel, kernel), stride, groups=x[1])
    for x in ((1, 1, 64, 80), (1, 32, 32, 50)):
        yield _conv(x, 32, (3, 3), channels_last=True)
        yield _conv(x, 32, (3, 3), dilation=2)
        yield _conv(x, 32, (3, 3), dtype="float16")
    yield _conv((1, 32, 32, 50), 32, (3, 3), groups=32, channels_last=True)
    yield _conv((1, 32, 32, 50), 32, (3, 3), groups=4)
    yield _conv((1, 32, 32, 50), 64, (3, 3), groups=32)
    for outputs, stride in itertools.product((2, 32), ((1, 2), (2, 2), (3, 3))):
        yield _conv((1, 32, 32, 33), outputs, (3, 3), stride, transposed=True)
    yield _conv((1, 4, 8, 24, 24), 16, (3, 3, 3))


def products() -> Iterator[Case]:
    for rows, (depth, columns) in itertools.product(
        (1, 5, 200), ((256, 256), (512, 10), (16, 500), (300, 1))
    ):
        yield Case("MatMul", [(rows, depth), Weight((depth, columns))], {}, torch.matmul)
    for a, b in (
        ((8, 100, 32), (8, 32, 100)),
        ((8, 100, 100), (8, 100, 32)),
        ((64, 1, 128), (64, 128, 50)),
        ((500, 4, 4), (500, 4, 4)),
    ):
        for dtype in ("float32", "float64"):
            yield Case("MatMul", [a, b], {}, torch.matmul, dtype)
    weights = [Weight((300, 200)), Weight((300,))]
    yield Case("Gemm", [(32, 200), *weights], {"transB": 1}, functional.linear)
    equation = "bth,bsh->bts"
    shapes = [(4, 60, 64), (4, 50, 64)]
    yield Case("Einsum", shapes, {"equation": equation}, lambda *x: torch.einsum(equation, *x))


def elementwise() -> Iterator[Case]:
    x = (8, 100, 128)
    for op, function in {
        "Relu": torch.relu,
        "Sigmoid": torch.sigmoid,
        "Tanh": torch.tanh,
        "Exp": torch.exp,
        "Erf": torch.erf,
        "Sin": torch.sin,
        "Elu": functional.elu,
        "Gelu": functional.gelu,
        "Softplus": functional.softplus,
        "HardSwish": functional.hardswish,
        "Mish": functional.mish,
        "Abs": torch.abs,
    }.items():
        yield Case(op, [x], {}, function)
    for op, dtype in itertools.product(("Tanh", "Sigmoid", "Exp"), ("float16", "float64")):
        yield Case(op, [x], dtype=dtype)
    for op in ("Sqrt", "Log", "Floor", "Round", "Reciprocal"):
        yield Case(op, [x])
    for a, b in ((x, x), (x, (128,)), (x, (100, 1)), ((20000, 3), (3,)), ((20000, 2), (20000, 1))):
        yield Case("Mul", [a, b], {}, torch.mul)
    for op, dtype in itertools.product(("Add", "Max"), ("float16", "float64", "int32", "int64")):
        yield Case(op, [x, x], dtype=dtype)
    for exponent in (2, 3, 0.3):
        yield Case("Pow", [x, np.array(exponent, np.float32)])
    yield Case("Div", [x, x])
    yield Case("Less", [x, x], result_dtype="bool")
    yield Case("PRelu", [x, Weight((100, 1))], {}, lambda x, w: functional.prelu(x, w[:, 0]))
    yield Case("Where", [np.random.default_rng(0).random(x) < 0.5, x, x])
    for source, target, code in (
        ("float32", "float16", 10),
        ("float16", "float32", 1),
        ("float32", "int64", 7),
        ("int64", "float32", 1),
        ("uint8", "float32", 1),
    ):
        yield Case("Cast", [x], {"to": code}, dtype=source, result_dtype=target)


def reductions() -> Iterator[Case]:
    for x, axis in (((800, 128), 1), ((800, 128), 0), ((20000, 3), 1), ((100, 4, 250), 1)):
        for op, function in (("ReduceSum", torch.sum), ("ReduceMax", torch.amax)):
            yield Case(op, [x, _ints(axis)], {}, lambda x, f=function, a=axis: f(x, a, True))
        for op in ("ReduceL2", "ReduceLogSumExp"):
            yield Case(op, [x, _ints(axis)])
        for op, softmax in (("Softmax", torch.softmax), ("LogSoftmax", torch.log_softmax)):
            yield Case(op, [x], {"axis": axis}, lambda x, f=softmax, a=axis: f(x, a))
        yield Case("ArgMax", [x], {"axis": axis}, result_dtype="int64")
        yield Case("CumSum", [x, np.array(axis)], {}, lambda x, a=axis: torch.cumsum(x, a))
    for dtype in ("float64", "int64"):
        yield Case("ReduceSum", [(800, 128), _ints(1)], dtype=dtype)
    for x, count in (((20, 5000), 1), ((20, 5000), 10), ((800, 40), 5), ((4, 5000), 1000)):
        yield Case("TopK", [x, _ints(count)], result_dtype="int64", outputs=2)


def normalizations() -> Iterator[Case]:
    x: Shape
    for x in ((200, 512), (3000, 33), (10000, 8)):
        yield Case(
            "LayerNormalization",
            [x, Weight(x[1:]), Weight(x[1:])],
            {},
            lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
        )
        yield Case("LpNormalization", [x], {}, functional.normalize)
    for x, last in itertools.product(((1, 32, 60, 50), (16, 128, 5, 3)), (False, True)):
        affine = [Weight(x[1:2])] * 2
        yield Case(
            "InstanceNormalization",
            [x, *affine],
            {},
            # Its instance_norm has a wrong gradient for one item with its channels last.
            lambda x, w, b: functional.group_norm(x, len(w), w, b),
            channels_last=last,
        )
        ones = np.ones(x[1], np.float32)
        yield Case("BatchNormalization", [x, *affine, ones, ones], channels_last=last)


def moves() -> Iterator[Case]:
    for x, order in (
        ((300, 400), (1, 0)),
        ((100, 8, 128), (1, 0, 2)),
        ((1, 3, 100, 300), (0, 2, 3, 1)),
        ((1, 100, 300, 3), (0, 3, 1, 2)),
        ((1, 100, 257, 2), (0, 3, 1, 2)),
        ((1, 2, 100, 257), (0, 3, 2, 1)),
        ((50, 2, 64, 16), (0, 2, 1, 3)),
    ):
        for dtype in ("float32", "int64", "uint8"):
            yield Case("Transpose", [x], {"perm": order}, dtype=dtype)
    for x, axis in (((400, 128), 0), ((400, 128), 1), ((20000, 1), 1), ((10000, 3), 1)):
        yield Case("Concat", [x, x], {"axis": axis}, lambda *x, a=axis: torch.cat(x, a))
    for x in ((400, 256), (20000, 2)):
        yield Case("Split", [x], {"axis": 1, "num_outputs": 2}, outputs=2)
    for step in (1, 2, 3, -1):
        bounds = (1, 399) if step > 0 else (399, 0)
        yield Case("Slice", [(300, 400), *map(_ints, (*bounds, 1, step))])
    indices = np.random.default_rng(0).integers(0, 250, 400)
    for x, axis in (((250, 256), 0), ((250, 4), 0), ((200, 250), 1)):
        yield Case(
            "Gather",
            [x, indices],
            {"axis": axis},
            lambda x, a=axis: x.index_select(a, torch.from_numpy(indices)),
        )
    yield Case("GatherElements", [(100, 250), np.tile(indices, (100, 1))], {"axis": 1})
    yield Case("ScatterND", [(500, 128), np.arange(0, 500, 5)[:, None], (100, 128)])
    for mode, x in itertools.product(("constant", "reflect", "edge"), ((8, 60, 200), (64, 100, 8))):
        yield Case("Pad", [x, _ints(0, 1, 2, 0, 1, 2)], {"mode": mode})
    yield Case("Tile", [(100, 128), _ints(2, 4)])
    yield Case("Expand", [(20000, 1), _ints(20000, 3)])
    yield Case("DepthToSpace", [(1, 32, 40, 50)], {"blocksize": 2})
    yield Case("SpaceToDepth", [(1, 8, 80, 100)], {"blocksize": 2})


def resizes() -> Iterator[Case]:
    for mode, scale in itertools.product(("nearest", "linear", "cubic"), (2, 3, 0.5)):
        for x in ((1, 16, 40, 50), (1, 128, 8, 6)):
            scales = np.array([1, 1, scale, scale], np.float32)
            yield Case("Resize", [x, None, scales], {"mode": mode})
    for mode in ("nearest", "linear"):
        scales = np.array([1, 1, 4], np.float32)
        yield Case("Resize", [(1, 64, 500), None, scales], {"mode": mode})
        yield Case("GridSample", [(1, 16, 40, 50), (1, 40, 50, 2)], {"mode": mode})


FAMILIES: dict[str, Callable[[], Iterator[Case]]] = {
    "pools": pools,
    "conv1d": convolutions_1d,
    "conv2d": convolutions_2d,
    "products": products,
    "elementwise": elementwise,
    "reductions": reductions,
    "norms": normalizations,
    "moves": moves,
    "resizes": resizes,
}
