"""ONNX Runtime's exceptions. Each is also a `recurra.Error`."""

from __future__ import annotations

from recurra._core import Cancelled, Error


class _Status(Error):
    _status = "1 : FAIL"

    def __str__(self) -> str:
        # Programs look for the code in the text.
        return f"[ONNXRuntimeError] : {self._status} : {super().__str__()}"


class Fail(_Status):
    """A node has failed, or the call was terminated."""


class InvalidArgument(_Status):
    """A feed, a name or an option does not fit the model."""

    _status = "2 : INVALID_ARGUMENT"


class NoSuchFile(_Status):
    _status = "3 : NO_SUCHFILE"


class InvalidProtobuf(_Status):
    """The file is damaged, or is no ONNX model."""

    _status = "7 : INVALID_PROTOBUF"


class NotImplemented(_Status):
    """The engine lacks an op or a feature."""

    _status = "9 : NOT_IMPLEMENTED"


class InvalidGraph(_Status):
    _status = "10 : INVALID_GRAPH"


# Never raised, but programs catch them.
class DeviceReset(_Status): ...


class EngineError(_Status): ...


class EPFail(_Status): ...


class ModelLoadCanceled(_Status): ...


class ModelLoaded(_Status): ...


class ModelRequiresCompilation(_Status): ...


class NoModel(_Status): ...


class NotFound(_Status): ...


class RuntimeException(_Status): ...


def of_loading(error: Error) -> Error:
    """What ONNX Runtime would raise where the engine raised this."""
    text = str(error)
    if "not an ONNX model" in text:
        return InvalidProtobuf(text)
    if "the engine lacks" in text:
        return NotImplemented(text)
    return Fail(text) if text.startswith("out of memory") else InvalidGraph(text)


def of_running(error: Error | Cancelled) -> Error:
    """The same for a call."""
    if isinstance(error, Cancelled):
        return Fail("Exiting due to terminate flag being set to true.")
    text = str(error)
    is_callers = text.startswith(("Input ", "The model has no ", "The feeds ", "The output names "))
    return InvalidArgument(text) if is_callers or "out of range" in text else Fail(text)
