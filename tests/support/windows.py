"""Random convolutions, and PyTorch's answers for them."""

import dataclasses

import numpy as np
import torch
from torch.nn import functional

from support.models import op_model
from support.oracles import assert_close, engine_gradients, run_recurra


@dataclasses.dataclass(frozen=True)
class ConvCase:
    """`inputs` and `outputs` are the channels of one group; `pads` are in ONNX's order."""

    size: tuple
    kernel: tuple
    batch: int = 1
    inputs: int = 1
    outputs: int = 1
    groups: int = 1
    strides: tuple = ()
    dilations: tuple = ()
    pads: tuple = ()
    output_padding: tuple = ()
    transposed: bool = False
    bias: bool = True

    def arrays(self, rng, dtype):
        """X, W and perhaps B."""
        sides = (self.inputs, self.outputs) if self.transposed else (self.outputs, self.inputs)
        shapes = [
            (self.batch, self.groups * self.inputs, *self.size),
            (self.groups * sides[0], sides[1], *self.kernel),
            (self.groups * self.outputs,),
        ]
        return [rng.standard_normal(shape).astype(dtype) for shape in shapes[: 2 + self.bias]]

    def attributes(self):
        names = ("strides", "dilations", "pads", "output_padding")
        return {"group": self.groups} | {n: getattr(self, n) for n in names if getattr(self, n)}

    @property
    def op_type(self):
        return "ConvTranspose" if self.transposed else "Conv"

    def model(self, arrays, constant=()):
        return op_model(self.op_type, arrays, constant=constant, **self.attributes())

    def pytorch(self, x, w, b=None):
        rank = len(self.size)
        pads = self.pads or (0,) * 2 * rank
        options = {
            "stride": self.strides or 1,
            "dilation": self.dilations or 1,
            "groups": self.groups,
        }
        last_first = range(rank - 1, -1, -1)
        if self.transposed:
            extra = self.output_padding or (0,) * rank
            y = getattr(functional, f"conv_transpose{rank}d")(x, w, **options)
            y = functional.pad(y, [p for i in last_first for p in (0, extra[i])])
            y = functional.pad(y, [-p for i in last_first for p in (pads[i], pads[rank + i])])
        else:
            x = functional.pad(x, [p for i in last_first for p in (pads[i], pads[rank + i])])
            y = getattr(functional, f"conv{rank}d")(x, w, **options)
        return y if b is None else y + b.reshape(-1, *(1,) * rank)


def random_conv(rng, *, transposed=False):
    """Sizes sit around the widths of vectors and tiles."""

    def pick(*choices):
        return int(rng.choice(choices))

    rank = pick(1, 1, 2, 2, 2, 3)
    kernel = tuple(pick(1, 1, 2, 3, 3, 5) for _ in range(rank))
    strides = tuple(pick(1, 1, 1, 2, 2, 3) for _ in range(rank))
    dilations = tuple(pick(1, 1, 1, 2, 7 if rank < 3 else 2) for _ in range(rank))
    pads = tuple(pick(0, 0, 1, 2, 3) for _ in range(2 * rank)) if rng.random() < 0.7 else ()
    size = []
    for axis in range(rank):
        wide = axis == rank - 1 and rank < 3
        length = pick(1, 2, 4, 7, 8, 9, 16, 17, 33, 50) if wide else pick(1, 1, 2, 3, 4, 9)
        extent = (kernel[axis] - 1) * dilations[axis] + 1
        padding = pads[axis] + pads[rank + axis] if pads else 0
        least = -((extent - padding - 1) // strides[axis]) + 1 if transposed else extent - padding
        size.append(max(length, least))
    depthwise = rng.random() < 0.3
    return ConvCase(
        size=tuple(size),
        kernel=kernel,
        batch=pick(1, 1, 2, 3, 9),
        inputs=1 if depthwise else pick(1, 2, 3, 8, 17),
        outputs=1 if depthwise else pick(1, 2, 3, 5, 8, 16, 21, 35, 66),
        groups=pick(2, 5, 8, 19) if depthwise else pick(1, 1, 1, 2, 3),
        strides=strides,
        dilations=dilations,
        pads=pads,
        output_padding=tuple(int(rng.integers(s)) for s in strides) if transposed else (),
        transposed=transposed,
        bias=rng.random() < 0.7,
    )


def pytorch_answers(function, arrays, rng):
    """The float64 result, a random gradient for it, and the gradients of the arrays."""
    tensors = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in arrays]
    y = function(*tensors)
    dy = rng.standard_normal(tuple(y.shape)).astype(arrays[0].dtype)
    gradients = torch.autograd.grad(y, tensors, torch.tensor(dy, dtype=torch.float64))
    return y.detach().numpy(), dy, [np.asarray(g) for g in gradients]


def check_against_pytorch(model, feeds, function, rng, *, label="", threads=1):
    """Holds a one-output model, and the gradients of all its feeds, against `function`."""
    arrays = list(feeds.values())
    wanted, dy, wanted_gradients = pytorch_answers(function, arrays, rng)
    # Only the order of the sums differs.
    tolerance = 1e-5 if arrays[0].dtype == np.float32 else 1e-12
    got = run_recurra(model, feeds, threads=threads)[0]
    assert got.dtype == arrays[0].dtype
    assert_close(got, wanted, tolerance, label)
    gradients = engine_gradients(model, feeds, {model.graph.output[0].name: dy}, threads=threads)
    for (name, gradient), expected in zip(gradients.items(), wanted_gradients, strict=True):
        assert_close(gradient, expected, 5 * tolerance, f"gradient of {name} {label}")
