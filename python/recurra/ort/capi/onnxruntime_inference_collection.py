"""The classes, under the name of the module that defines them in ONNX Runtime."""

from recurra.ort._binding import IOBinding
from recurra.ort._devices import OrtDevice
from recurra.ort._refused import SparseTensor
from recurra.ort._session import InferenceSession
from recurra.ort._values import OrtValue

Session = InferenceSession

__all__ = ["IOBinding", "InferenceSession", "OrtDevice", "OrtValue", "Session", "SparseTensor"]
