"""The inner modules of ONNX Runtime from which programs import, mostly its exceptions."""

from recurra.ort.capi import onnxruntime_inference_collection, onnxruntime_pybind11_state

_pybind_state = onnxruntime_pybind11_state

__all__ = ["onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
