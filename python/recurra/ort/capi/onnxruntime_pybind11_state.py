"""The exceptions, options and functions, under the name of ONNX Runtime's extension module."""
# ruff: noqa: F403

from recurra.ort._devices import *
from recurra.ort._errors import *
from recurra.ort._node_args import NodeArg as NodeArg
from recurra.ort._options import *
from recurra.ort._process import *
from recurra.ort._session import InferenceSession as InferenceSession
from recurra.ort._session import ModelMetadata as ModelMetadata
from recurra.ort._values import OrtValue as OrtValue
