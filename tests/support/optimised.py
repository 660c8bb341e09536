"""Has ONNX Runtime optimise a model and save it."""

import onnxruntime

_LEVEL = onnxruntime.GraphOptimizationLevel
LEVELS = {
    "basic": _LEVEL.ORT_ENABLE_BASIC,
    "extended": _LEVEL.ORT_ENABLE_EXTENDED,
    "all": _LEVEL.ORT_ENABLE_ALL,
}


def save_optimised(source, level, path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = LEVELS[level], str(path)
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    onnxruntime.InferenceSession(source, options)
    return str(path)
