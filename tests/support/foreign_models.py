"""Models of one node, for each op that ONNX Runtime adds to ONNX's."""

import numpy as np
from onnx import helper

from support.models import op_model


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def foreign_model(name, inputs, opset=17, outputs=1, **attributes):
    domain, _, op_type = name.rpartition(".")
    model, feeds = op_model(op_type, inputs, opset=opset, outputs=outputs, **attributes)
    model.graph.node[0].domain = domain
    if domain:
        model.opset_import.append(helper.make_opsetid(domain, 1))
    return model, feeds


MS = "com.microsoft."
CONV = [noise(2, 3, 9), noise(4, 3, 3), noise(4)]
GEMM = [noise(3, 5), noise(4, 5), noise(4)]
SKIP = [noise(2, 3, 8), noise(1, 3, 8), noise(8), noise(8) + 1]
CASES = {
    **{
        f"conv_{name}": (MS + "FusedConv", CONV, {"activation": name, "activation_params": numbers})
        for name, numbers in {
            "Relu": None,
            "Tanh": None,
            "Sigmoid": None,
            "LeakyRelu": [0.2],
            "Clip": [-0.5, 2.0],
            "HardSigmoid": [0.3, 0.4],
        }.items()
    },
    "conv_sum": (MS + "FusedConv", [*CONV, noise(2, 4, 9)], {"activation": "Relu", "pads": [2, 0]}),
    **{
        f"gemm_{name}": (
            MS + "FusedGemm",
            GEMM,
            {"activation": name, "transB": 1, "alpha": 0.5}
            | {f"activation_{parameter}": 0.7 for parameter in parameters.split()},
        )
        for name, parameters in {
            "Softsign": "",
            "Elu": "alpha",
            "Selu": "alpha gamma",
            "HardSigmoid": "alpha beta",
            "ScaledTanh": "alpha beta",
            "ParametricSoftplus": "alpha beta",
        }.items()
    },
    "matmul": (MS + "FusedMatMul", [noise(2, 5, 3), noise(4, 5)], {"transA": 1, "transB": 1}),
    "matmul_vector": (MS + "FusedMatMul", [noise(5), noise(5, 2)], {"transA": 1, "alpha": 0.3}),
    "matmul_batch": (
        MS + "FusedMatMul",
        [noise(5, 2, 6, 3), noise(5, 2, 6, 4)],
        {"transA": 1, "transBatchA": 1, "transBatchB": 1},
    ),
    "transpose_matmul": (MS + "TransposeMatMul", GEMM[:2], {"transB": 1}),
    "gelu": (MS + "Gelu", GEMM[:1], {}),
    "bias_gelu": (MS + "BiasGelu", [noise(3, 4), noise(4)], {}),
    "fast_gelu": (MS + "FastGelu", [noise(3, 4), noise(4)], {}),
    "quick_gelu": (MS + "QuickGelu", GEMM[:1], {}),
    "skip_norm": (MS + "SkipLayerNormalization", [*SKIP, noise(8) * 2], {"epsilon": 0.1}),
    "skip_rms_norm": (MS + "SkipSimplifiedLayerNormalization", SKIP, {"epsilon": 0.1}),
    "rms_norm": ("SimplifiedLayerNormalization", [noise(2, 3, 8), noise(8)], {"epsilon": 0.1}),
    "expand_dims": (MS + "ExpandDims", [noise(2, 3), np.int32(-2)], {}),
    "gather_nd": (MS + "GatherND", [noise(2, 3), np.int32([[1, 2]])], {}),
    "trilu": (MS + "Trilu", [noise(3, 3)], {"upper": 0}),
    "affine": ("Affine", GEMM[:1], {"alpha": 2.0, "beta": 3.0, "opset": 9}),
    "scale": ("Scale", GEMM[:1], {"scale": 2.0, "opset": 9}),
    "scaled_tanh": ("ScaledTanh", GEMM[:1], {"alpha": 2.0, "beta": 0.5, "opset": 9}),
    "dynamic_slice": ("DynamicSlice", [noise(4, 3), *np.int64([[1], [3]])], {"opset": 9}),
}
